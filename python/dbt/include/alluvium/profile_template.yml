fixed:
  type: alluvium
prompts:
  warehouse:
    hint: the folder or URL of the catalog and its tables
  schema:
    default: default
