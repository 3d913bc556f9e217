"""The dbt adapter, for a profile with `type: alluvium` and `warehouse: PATH`."""

from dbt.adapters.base import AdapterPlugin

from dbt.adapters.alluvium.connections import AlluviumCredentials
from dbt.adapters.alluvium.impl import AlluviumAdapter
from dbt.include.alluvium import PACKAGE_PATH

Plugin = AdapterPlugin(
    adapter=AlluviumAdapter, credentials=AlluviumCredentials, include_path=PACKAGE_PATH
)
