name: dbt_alluvium
version: "1.0"
config-version: 2
macro-paths: [macros]
