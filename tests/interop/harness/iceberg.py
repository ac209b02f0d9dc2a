"""PyIceberg, connected to a server."""

from pyiceberg.catalog.rest import RestCatalog

from harness.client import UNITY, Client


def connect(client: Client) -> RestCatalog:
    return RestCatalog("lakewarden", uri=f"{client.url}{UNITY}/iceberg", warehouse=client.catalog, token=client.token)
