{% macro alluvium_insert(given, verb, clause="") %}
  insert {{ verb }} {{ given.target_relation }} by name {{ clause }}
  select {{ given.dest_columns | map(attribute="quoted") | join(", ") }} from {{ given.temp_relation }}
{% endmacro %}

{% macro alluvium__get_incremental_append_sql(given) %}
  {{ alluvium_insert(given, "into") }}
{% endmacro %}

{% macro alluvium__get_incremental_merge_sql(given) %}
  {% if given.unique_key %}
    {% set predicates = given.incremental_predicates %}
    {% do return(get_merge_sql(given.target_relation, given.temp_relation, given.unique_key, given.dest_columns, [predicates] if predicates is string else predicates)) %}
  {% endif %}
  {{ alluvium_insert(given, "into") }}
{% endmacro %}

{#- Replaces the partitions that get new rows, or the whole of a table that has none. #}
{% macro alluvium__get_incremental_insert_overwrite_sql(given) %}
  {% if config.get("liquid_clustered_by") %}
    {% do return(alluvium_insert(given, "into", "replace using (" ~ alluvium_names(config.get("liquid_clustered_by")) ~ ")")) %}
  {% endif %}
  {% set setting = "spark.sql.sources.partitionOverwriteMode" %}
  set {{ setting }} = dynamic;
  {{ alluvium_insert(given, "overwrite") }};
  set {{ setting }} = {{ run_query("set " ~ setting)[0][1] }}
{% endmacro %}

{% macro get_incremental_replace_where_sql(given) %}
  {{ alluvium_replace_where(given, []) if given.incremental_predicates else alluvium_insert(given, "into") }}
{% endmacro %}

{% macro alluvium__get_incremental_microbatch_sql(given) %}
  {% set time = "cast(" ~ config.get("event_time") ~ " as timestamp)" %}
  {{ alluvium_replace_where(given, [
    time ~ " >= timestamp '" ~ model.batch.event_time_start ~ "'",
    time ~ " < timestamp '" ~ model.batch.event_time_end ~ "'",
  ]) }}
{% endmacro %}

{% macro alluvium_replace_where(given, conditions) %}
  {% set own = given.incremental_predicates or [] %}
  {% set all = conditions + ([own] if own is string else own) %}
  {{ alluvium_insert(given, "into", "replace where (" ~ all | join(") and (") ~ ")") }}
{% endmacro %}
