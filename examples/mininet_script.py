"""netfold's switches in a Mininet script of your own. Run it as root."""

from mininet.net import Mininet
from mininet.topolib import TreeTopo

from netfold_lab.mininet import EmbeddedSwitch  # or Bmv2Switch

RANK = """
import numpy, netfold, os, sys
store = netfold.FolderStore(os.environ["NETFOLD_HOME"] + "/job")
with netfold.Group(store, rank=int(sys.argv[1]), size=4) as group:
    gradient = numpy.ones(100_000, numpy.float32)
    group.all_reduce(gradient)
    print(gradient[0], group.stats())
"""

net = Mininet(TreeTopo(depth=2, fanout=2), switch=EmbeddedSwitch, controller=None)
try:
    net.start()
    for rank, host in enumerate(net.hosts):
        host.sendCmd(f"python -c '{RANK}' {rank}")
    for host in net.hosts:
        print(host, host.waitOutput().strip().splitlines()[-1].strip("> "))
finally:
    net.stop()
