"""`netfold topology`: check a topology, list it and draw it."""

from pathlib import Path
from typing import Annotated

import typer

from netfold_cli.printing import JsonFlag, print_json, print_table


def topology(
    source: Annotated[
        str,
        typer.Argument(metavar="TOPOLOGY", help="A file, or a shape such as leaf-spine:2x4."),
    ],
    svg: Annotated[Path | None, typer.Option(help="Draw it into this file.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Check a topology, list its links and draw it."""
    from netfold.files import write_file
    from netfold.topology import load_topology, topology_to_json
    from netfold.topology.elements import describe_link
    from netfold.units import format_rate

    loaded = load_topology(source)
    if svg:
        from netfold.topology import draw_topology

        write_file(svg, draw_topology(loaded))
    if as_json:
        print_json(topology_to_json(loaded))
        return
    devices = sum(len(host.devices) for host in loaded.hosts)
    print(
        f"hosts: {len(loaded.hosts)}, devices: {devices}, switches: {len(loaded.switches)}, "
        f"links: {len(loaded.links)}, root: {' and '.join(loaded.tree.roots)}\n"
    )
    if len(loaded.islands) > 1:
        print(f"No switch joins its {len(loaded.islands)} islands, so a job stays on one.\n")
    rows = [
        (
            f"{link.a}:{link.a_port}",
            f"{link.b}:{link.b_port}",
            describe_link(link) + (" (idle)" if link in loaded.idle_links else ""),
        )
        for link in loaded.links
    ]
    rows += [
        (f"{host.name}/{link.a}", f"{host.name}/{link.b}", format_rate(link.rate_bps))
        for host in loaded.hosts
        for link in host.device_links
    ]
    print_table(["from", "to", "link"], rows)
