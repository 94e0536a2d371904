topology: /etc/slurm/topology.conf
link_rate: 25Gbit/s
switches:
  rack1:
    address: 10.1.0.254
    udp_port: 20046
    slots: 4096
    p4runtime: rack1.example.org:9559
    tls: {ca: switches-ca.pem, cert: controller.pem, key: controller.key}
