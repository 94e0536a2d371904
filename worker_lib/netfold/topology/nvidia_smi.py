"""Reads the matrix that `nvidia-smi topo -m` prints, as one host."""

import itertools
import re

from netfold.topology.builder import MAX_DEVICES, MakeError, line_errors
from netfold.topology.elements import Device, DeviceLink, Host
from netfold.topology.model import Topology

# The matrix gives kinds of connection and no rates. These are nominal, for one direction.
_NVLINK_BPS = 25 * 8e9
_PCIE_BPS = {"PIX": 24 * 8e9, "PXB": 24 * 8e9, "PHB": 16 * 8e9, "NODE": 12 * 8e9, "SYS": 8 * 8e9}
_PCIE_BPS["SOC"] = _PCIE_BPS["SYS"]  # its name in older drivers

# The heading is underlined even in a pipe, and pasting turns the escape into ^[, \e, ESC and more.
_UNDERLINE = re.compile(r"^.{0,24}?\dm(?=\s*GPU\d)|\x1b?\[[\d;]*m", re.MULTILINE)
_GPU = re.compile(r"GPU\d+")


def _rows(text: str) -> list[tuple[int, list[str]]]:
    lines = enumerate(_UNDERLINE.sub("", text).split("\n"), start=1)
    return [(n, words) for n, line in lines if (words := line.split()) and _GPU.fullmatch(words[0])]


def is_nvidia_smi(text: str) -> bool:
    return "GPU0" in text and any(words[:2] == ["GPU0", "X"] for _, words in _rows(text))


def topology_from_nvidia_smi(text: str, source: str) -> Topology:
    (header_line, header), *rows = _rows(text)
    gpus = list(itertools.takewhile(_GPU.fullmatch, header))
    if len(gpus) > MAX_DEVICES:
        raise line_errors(source, header_line)(f"more than the limit of {MAX_DEVICES} GPUs")
    if [words[0] for _, words in rows] != gpus or len(set(gpus)) < len(gpus):
        cause = f"expected a heading, then one row for each of {', '.join(gpus)}; copy all of it"
        raise line_errors(source, header_line)(cause)
    links = []
    for index, (line, (gpu, *cells)) in enumerate(rows):
        make_error = line_errors(source, line)
        if len(cells) < len(gpus) or cells[index] != "X":
            raise make_error(f"{gpu} needs a cell for each of {len(gpus)} GPUs, with X in its own")
        for peer_index, peer in enumerate(gpus[:index]):
            cell, mirror = cells[peer_index], rows[peer_index][1][index + 1]
            if cell != mirror:
                raise make_error(f"{gpu} to {peer} is {cell!r}, but {peer} to {gpu} is {mirror!r}")
            links.append(DeviceLink(peer.lower(), gpu.lower(), _rate_bps(cell, make_error)))
    devices = tuple(Device(gpu.lower()) for gpu in gpus)
    return Topology((Host("h1", devices, device_links=tuple(links)),), (), ())


def _rate_bps(cell: str, make_error: MakeError) -> float:
    if match := re.fullmatch(r"NV([1-9]\d?)", cell):
        return int(match[1]) * _NVLINK_BPS
    if cell not in _PCIE_BPS:
        raise make_error(f"unknown connection {cell!r}; expected NV#, {', '.join(_PCIE_BPS)}")
    return _PCIE_BPS[cell]
