PluginName: rankscope
ExecutablePath: rankscope-nsys-plugin
Description: Bandwidth of network interfaces and RDMA ports, and GPU power
ExtendedDescription: |
  Example: --enable=rankscope,--interval,20ms,--interfaces,eth.*
    --interval TIME     From 10ms to 1h (default 20ms)
    --interfaces REGEX  The interfaces and RDMA ports whose whole name matches
                        (default: all that are up, but for lo)
    --sysfs ROOT        Where sysfs is mounted (default /sys)
    --out FOLDER        Also write the readings as CSV
