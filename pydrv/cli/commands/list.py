"""pydrv list"""

from pydrv.cli.app import SET_UP, Json, app


@app.command("list", rich_help_panel=SET_UP)
def list_command(json: Json = False) -> None:
    """Show the network ports: chip, driver, and whether each is in use.

    Example: pydrv list --json
    """
    from pydrv.apps.inventory import list_ports
    from pydrv.cli.machine import show_ports

    show_ports(list_ports(), json=json)
