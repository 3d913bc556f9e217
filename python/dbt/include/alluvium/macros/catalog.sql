{% macro alluvium__list_schemas(database) %}
  {% do return(run_query("show schemas in " ~ adapter.quote(database | trim("`")))) %}
{% endmacro %}

{% macro alluvium__check_schema_exists(information_schema, schema) %}
  {% set sql %}
    select count(*) from system.information_schema.schemata
    where catalog_name = lower({{ adapter.string_literal(information_schema.database) }})
      and schema_name = lower({{ adapter.string_literal(schema) }})
  {% endset %}
  {% do return(run_query(sql)) %}
{% endmacro %}

{% macro alluvium__list_relations_without_caching(schema_relation) %}
  {% set sql %}
    select table_catalog, table_name, table_schema, if(table_type = 'VIEW', 'view', 'table')
    from system.information_schema.tables
    where table_catalog = lower({{ adapter.string_literal(schema_relation.database) }})
      and table_schema = lower({{ adapter.string_literal(schema_relation.schema) }})
  {% endset %}
  {% do return(run_query(sql)) %}
{% endmacro %}

{% macro alluvium__get_columns_in_relation(relation) %}
  {% do return(adapter.get_columns_in_relation(relation)) %}
{% endmacro %}

{% macro alluvium__get_catalog(information_schema, schemas) %}
  {% set sql %}
    select table_catalog as table_database, table_schema, table_name,
      if(t.table_type = 'VIEW', 'VIEW', 'BASE TABLE') as table_type, t.comment as table_comment,
      c.column_name, c.ordinal_position + 1 as column_index, c.full_data_type as column_type,
      c.comment as column_comment, cast(null as string) as table_owner
    from system.information_schema.tables t
    join system.information_schema.columns c using (table_catalog, table_schema, table_name)
    where table_catalog = lower({{ adapter.string_literal(information_schema.database) }})
      and table_schema in ({% for schema in schemas %}lower({{ adapter.string_literal(schema) }}){{ ", " if not loop.last }}{% endfor %})
    order by table_schema, table_name, column_index
  {% endset %}
  {% do return(run_query(sql)) %}
{% endmacro %}

{% macro alluvium__alter_relation_comment(relation, comment) %}
  comment on {{ relation.type }} {{ relation }} is {{ adapter.string_literal(comment) }}
{% endmacro %}

{% macro alluvium__alter_column_comment(relation, column_dict) %}
  {% set present = adapter.get_columns_in_relation(relation) | map(attribute="name") | map("lower") | list %}
  {% for name, column in column_dict.items() if name | lower in present %}
    comment on column {{ relation }}.{{ adapter.quote(name) }} is {{ adapter.string_literal(column.description) }};
  {% else %}
    select 1
  {% endfor %}
{% endmacro %}

{% macro alluvium__apply_grants(relation, grant_config, should_revoke) %}
  {% if grant_config %}
    {% do exceptions.raise_compiler_error("Alluvium has no grants; use the permissions of the disk or the store") %}
  {% endif %}
{% endmacro %}
