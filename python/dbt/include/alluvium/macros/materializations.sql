{#- Replacing a table is one commit, which keeps its history. So nothing is built beside it and swapped. #}
{% macro alluvium_build(target, sql) %}
  {% set existing = load_cached_relation(this) %}
  {% if existing is not none and existing.type != target.type %}
    {#- The old relation stays if the new query is wrong. #}
    {% do get_column_schema_from_query(compiled_code, config.get("sql_header")) %}
    {% do adapter.drop_relation(existing) %}
  {% endif %}
  {% call statement("main") %}{{ sql }}{% endcall %}
{% endmacro %}

{% macro alluvium_finish(target) %}
  {% do apply_grants(target, config.get("grants"), should_revoke=false) %}
  {% do persist_docs(target, model) %}
  {{ run_hooks(post_hooks) }}
  {% do adapter.commit() %}
  {{ run_hooks(post_hooks, inside_transaction=false) }}
{% endmacro %}

{% macro alluvium_start() %}
  {{ run_hooks(pre_hooks, inside_transaction=false) }}
  {{ run_hooks(pre_hooks) }}
{% endmacro %}

{% materialization table, adapter="alluvium" %}
  {% set target = this.incorporate(type="table") %}
  {% do alluvium_start() %}
  {% do alluvium_build(target, get_create_table_as_sql(false, target, compiled_code)) %}
  {% do alluvium_finish(target) %}
  {% do return({"relations": [target]}) %}
{% endmaterialization %}

{% materialization view, adapter="alluvium" %}
  {% set target = this.incorporate(type="view") %}
  {% do alluvium_start() %}
  {% do alluvium_build(target, get_create_view_as_sql(target, compiled_code)) %}
  {% do alluvium_finish(target) %}
  {% do return({"relations": [target]}) %}
{% endmaterialization %}

{% materialization incremental, adapter="alluvium" %}
  {% set existing, target = load_cached_relation(this), this.incorporate(type="table") %}
  {% set strategy = adapter.get_incremental_strategy_macro(context, config.get("incremental_strategy") or "merge") %}
  {% set on_schema_change = incremental_validate_on_schema_change(config.get("on_schema_change"), default="ignore") %}
  {% do alluvium_start() %}
  {% if existing is none or existing.is_view or should_full_refresh() %}
    {% do alluvium_build(target, get_create_table_as_sql(false, target, compiled_code)) %}
  {% else %}
    {#- A view, so that the new rows are written only once. #}
    {% set news = make_temp_relation(target).incorporate(type="view") %}
    {% call statement("news") %}
      {{ config.get("sql_header") or "" }}
      {% if config.get("contract").enforced %} {{ get_assert_columns_equivalent(compiled_code) }} {% endif %}
      create or replace temporary view {{ news }} as {{ compiled_code }}
    {% endcall %}
    {% set columns = process_schema_changes(on_schema_change, news, existing) or adapter.get_columns_in_relation(existing) %}
    {% call statement("main") %}
      {{ strategy({
        "target_relation": target, "temp_relation": news, "unique_key": config.get("unique_key"), "dest_columns": columns,
        "incremental_predicates": config.get("predicates") or config.get("incremental_predicates"),
      }) }}
    {% endcall %}
  {% endif %}
  {% do alluvium_finish(target) %}
  {% do return({"relations": [target]}) %}
{% endmaterialization %}
