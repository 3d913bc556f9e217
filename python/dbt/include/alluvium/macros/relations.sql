{% macro alluvium_names(names) -%}
  {{ names if names is string else names | join(", ") }}
{%- endmacro %}

{% macro alluvium_table_clauses() %}
  {% if config.get("file_format", "delta") != "delta" %}
    {% do exceptions.raise_compiler_error("file_format can only be delta") %}
  {% endif %}
  {% if config.get("partition_by") %} partitioned by ({{ alluvium_names(config.get("partition_by")) }}) {% endif %}
  {% if config.get("liquid_clustered_by") %} cluster by ({{ alluvium_names(config.get("liquid_clustered_by")) }}) {% endif %}
  {% if config.get("location_root") %} location {{ adapter.string_literal(config.get("location_root") ~ "/" ~ model.alias) }} {% endif %}
  {% if config.get("tblproperties") %}
    tblproperties ({% for key, value in config.get("tblproperties").items() -%}
      {{ adapter.string_literal(key) }} = {{ adapter.string_literal(value) }}{{ ", " if not loop.last }}
    {%- endfor %})
  {% endif %}
{% endmacro %}

{% macro alluvium__create_table_as(temporary, relation, compiled_code, language="sql") %}
  {{ config.get("sql_header") or "" }}
  {% if temporary %}
    create or replace temporary table {{ relation }}
    tblproperties ('delta.columnMapping.mode' = 'name') as {{ compiled_code }}
  {% elif config.get("contract").enforced %}
    {{ get_assert_columns_equivalent(compiled_code) }}
    {#- The rows are checked before the table is replaced. #}
    {% set checked = make_temp_relation(relation) %}
    create or replace temporary table {{ checked }} {{ alluvium_contract() }};
    insert into {{ checked }} {{ get_select_subquery(compiled_code) }};
    create or replace table {{ relation }} {{ alluvium_contract() }} {{ alluvium_table_clauses() }};
    insert into {{ relation }} select * from {{ checked }}
  {% else %}
    create or replace table {{ relation }} {{ alluvium_table_clauses() }} as {{ compiled_code }}
  {% endif %}
{% endmacro %}

{% macro alluvium_contract() %}
  {% set checks = model.constraints | selectattr("type", "eq", "check") | list %}
  ({% for column in model.columns.values() %}
    {% do checks.extend(column.constraints | selectattr("type", "eq", "check")) %}
    {{ adapter.quote(column.name) }} {{ api.Column.translate_type(column.data_type) }}
    {{ "not null" if column.constraints | selectattr("type", "eq", "not_null") | list }}{{ "," if not loop.last }}
  {% endfor %}
  {% for check in checks %}
    , constraint {{ adapter.quote(check.name or "check_" ~ loop.index) }} check ({{ check.expression }})
  {% endfor %})
{% endmacro %}

{% macro alluvium__create_view_as(relation, sql) %}
  {{ config.get("sql_header") or "" }}
  {% if config.get("contract").enforced %} {{ get_assert_columns_equivalent(sql) }} {% endif %}
  create or replace view {{ relation }} as {{ sql }}
{% endmacro %}

{#- A temporary table's name has one part, and it ends with the model's session. #}
{% macro alluvium__make_temp_relation(base_relation, suffix) %}
  {% set path = {"identifier": base_relation.identifier ~ suffix} %}
  {% do return(base_relation.incorporate(path=path).include(database=false, schema=false)) %}
{% endmacro %}

{% macro alluvium__get_drop_sql(relation) %}
  drop {{ "view" if relation.is_view else "table" }} if exists {{ relation }}
{% endmacro %}

{% macro alluvium__drop_relation(relation) %}
  {% call statement("drop_relation", auto_begin=false) %}{{ alluvium__get_drop_sql(relation) }}{% endcall %}
{% endmacro %}

{% macro alluvium__rename_relation(from_relation, to_relation) %}
  {% call statement("rename_relation") %}
    alter {{ "view" if from_relation.is_view else "table" }} {{ from_relation }} rename to {{ to_relation }}
  {% endcall %}
{% endmacro %}

{% macro alluvium__alter_column_type(relation, column_name, new_column_type) %}
  {% do run_query("alter table " ~ relation ~ " alter column " ~ adapter.quote(column_name) ~ " type " ~ new_column_type) %}
{% endmacro %}

{% macro alluvium__alter_relation_add_remove_columns(relation, add_columns, remove_columns) %}
  {% for column in remove_columns or [] %}
    {% if loop.first %}
      {% do run_query("alter table " ~ relation ~ " set tblproperties ('delta.columnMapping.mode' = 'name')") %}
    {% endif %}
    {% do run_query("alter table " ~ relation ~ " drop column " ~ column.quoted) %}
  {% endfor %}
  {% do alluvium__create_columns(relation, add_columns or []) %}
{% endmacro %}

{% macro alluvium__create_columns(relation, columns) %}
  {% for column in columns %}
    {% do run_query("alter table " ~ relation ~ " add column " ~ column.quoted ~ " " ~ column.data_type) %}
  {% endfor %}
{% endmacro %}

{% macro alluvium__load_csv_rows(model, agate_table) %}
  {% set markers = [] %}
  {% for column in adapter.get_columns_in_relation(this) if column.name | lower in agate_table.column_names | map("lower") %}
    {% do markers.append((column.name | lower, "cast(? as " ~ column.data_type ~ ")")) %}
  {% endfor %}
  {% set row %}({% for name in agate_table.column_names %}{{ dict(markers).get(name | lower, "?") }}{{ ", " if not loop.last }}{% endfor %}){% endset %}
  {% set head %}insert into {{ this }} ({{ get_seed_column_quoted_csv(model, agate_table.column_names) }}) values {% endset %}
  {% for rows in agate_table.rows | batch(get_batch_size()) %}
    {% set values = [] %}
    {% for one in rows %}{% do values.extend(one) %}{% endfor %}
    {% do adapter.add_query(head ~ ([row] * rows | length) | join(", "), bindings=values, abridge_sql_log=true) %}
  {% endfor %}
  {% do return(head ~ row) %}
{% endmacro %}
