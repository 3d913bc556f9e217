{#- dbt's macros for expressions, where its own spelling is not Spark's. #}

{% macro alluvium__current_timestamp() -%} current_timestamp() {%- endmacro %}

{% macro alluvium__snapshot_string_as_time(timestamp) -%} timestamp '{{ timestamp }}' {%- endmacro %}

{% macro alluvium__snapshot_hash_arguments(args) -%}
  md5({% for arg in args %}coalesce(cast({{ arg }} as string), ''){{ " || '|' || " if not loop.last }}{% endfor %})
{%- endmacro %}

{% macro alluvium__safe_cast(field, type) -%} try_cast({{ field }} as {{ type }}) {%- endmacro %}

{% macro alluvium__escape_single_quotes(expression) -%} {{ expression | replace("'", "\\'") }} {%- endmacro %}

{% macro alluvium__dateadd(datepart, interval, from_date_or_timestamp) -%}
  timestampadd({{ datepart }}, {{ interval }}, {{ from_date_or_timestamp }})
{%- endmacro %}

{#- dbt counts the boundaries that lie between, and its weeks start on Sunday. #}
{% macro alluvium__datediff(first_date, second_date, datepart) -%}
  {%- set shift = " + interval 1 day" if datepart == "week" else "" -%}
  timestampdiff({{ datepart }},
    date_trunc('{{ datepart }}', cast({{ first_date }} as timestamp){{ shift }}),
    date_trunc('{{ datepart }}', cast({{ second_date }} as timestamp){{ shift }}))
{%- endmacro %}

{% macro alluvium__array_construct(inputs, data_type) -%}
  cast(array({{ inputs | join(", ") }}) as array<{{ data_type }}>)
{%- endmacro %}

{% macro alluvium__array_concat(array_1, array_2) -%} concat({{ array_1 }}, {{ array_2 }}) {%- endmacro %}
