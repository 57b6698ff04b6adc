# Print an optspec for argparse to handle cmd's options that are independent of any subcommand.
function __fish_qpzero_global_optspecs
    string join \n h/help V/version
end

function __fish_qpzero_needs_command
    # Figure out if the current invocation already has a command.
    set -l cmd (commandline -opc)
    set -e cmd[1]
    argparse -s (__fish_qpzero_global_optspecs) -- $cmd 2>/dev/null
    or return
    if set -q argv[1]
        # Also print the command, so this can be used to figure out what it is.
        echo $argv[1]
        return 1
    end
    return 0
end

function __fish_qpzero_using_subcommand
    set -l cmd (__fish_qpzero_needs_command)
    test -z "$cmd"
    and return 1
    contains -- $cmd[1] $argv
end

complete -c qpzero -n "__fish_qpzero_needs_command" -s h -l help -d 'Print help'
complete -c qpzero -n "__fish_qpzero_needs_command" -s V -l version -d 'Print version'
complete -c qpzero -n "__fish_qpzero_needs_command" -f -a "up" -d 'Load the cards, set their port types, bring their subnets up, and serve the tools'
complete -c qpzero -n "__fish_qpzero_needs_command" -f -a "exec" -d 'Run an unmodified libibumad program on the service or the simulator'
complete -c qpzero -n "__fish_qpzero_needs_command" -f -a "capture" -d 'Write the MADs of the service or the simulator to a pcap file for Wireshark'
complete -c qpzero -n "__fish_qpzero_needs_command" -f -a "perf" -d 'Measure RDMA latency, bandwidth and message rate between two ports'
complete -c qpzero -n "__fish_qpzero_needs_command" -f -a "port" -d 'Show and set whether ports are InfiniBand or Ethernet'
complete -c qpzero -n "__fish_qpzero_needs_command" -f -a "selftest" -d 'Test a card under our driver, and print a report with its capabilities and every firmware command'
complete -c qpzero -n "__fish_qpzero_needs_command" -f -a "generate" -d 'Write man pages and shell completions, for packagers'
complete -c qpzero -n "__fish_qpzero_needs_command" -f -a "sm" -d 'Run the subnet manager, with OpenSM\'s flags and files'
complete -c qpzero -n "__fish_qpzero_needs_command" -f -a "ctl" -d 'Tell a running subnet manager what to do'
complete -c qpzero -n "__fish_qpzero_needs_command" -f -a "route" -d 'Route a topology offline and verify the result, or verify existing tables'
complete -c qpzero -n "__fish_qpzero_needs_command" -f -a "sim" -d 'Simulate a fabric, and serve it to tools and subnet managers'
complete -c qpzero -n "__fish_qpzero_needs_command" -f -a "doctor" -d 'Check a fabric, and name each fault with its evidence and remedy'
complete -c qpzero -n "__fish_qpzero_needs_command" -f -a "map" -d 'Draw the fabric, with its switches in tiers, its rates and the doctor\'s findings'
complete -c qpzero -n "__fish_qpzero_needs_command" -f -a "monitor" -d 'Serve Prometheus metrics for every port of the fabric'
complete -c qpzero -n "__fish_qpzero_needs_command" -f -a "ibstat" -d 'Show the local adapters and their ports'
complete -c qpzero -n "__fish_qpzero_needs_command" -f -a "ibstatus" -d 'Show the address, state and rate of the local ports'
complete -c qpzero -n "__fish_qpzero_needs_command" -f -a "ibnetdiscover" -d 'Discover the fabric and print it as a topology file'
complete -c qpzero -n "__fish_qpzero_needs_command" -f -a "ibhosts" -d 'List the channel adapters'
complete -c qpzero -n "__fish_qpzero_needs_command" -f -a "ibswitches" -d 'List the switches'
complete -c qpzero -n "__fish_qpzero_needs_command" -f -a "ibnodes" -d 'List the channel adapters, then the switches'
complete -c qpzero -n "__fish_qpzero_needs_command" -f -a "iblinkinfo" -d 'Show the state, rate and peer of every port'
complete -c qpzero -n "__fish_qpzero_needs_command" -f -a "smpquery" -d 'Read a subnet-management attribute of one node'
complete -c qpzero -n "__fish_qpzero_needs_command" -f -a "smpdump" -d 'Read any subnet-management attribute and print its bytes'
complete -c qpzero -n "__fish_qpzero_needs_command" -f -a "sminfo" -d 'Show a subnet manager\'s identity and state, or send it a control packet'
complete -c qpzero -n "__fish_qpzero_needs_command" -f -a "ibaddr" -d 'Show a port\'s GID and its range of LIDs'
complete -c qpzero -n "__fish_qpzero_needs_command" -f -a "ibroute" -d 'Show one switch\'s forwarding table'
complete -c qpzero -n "__fish_qpzero_needs_command" -f -a "dump_fts" -d 'Show every switch\'s forwarding table'
complete -c qpzero -n "__fish_qpzero_needs_command" -f -a "ibtracert" -d 'Show the path between two ports'
complete -c qpzero -n "__fish_qpzero_needs_command" -f -a "perfquery" -d 'Read or clear the counters of one node\'s ports'
complete -c qpzero -n "__fish_qpzero_needs_command" -f -a "ibqueryerrors" -d 'Report the ports whose error counters are above their thresholds'
complete -c qpzero -n "__fish_qpzero_needs_command" -f -a "ibportstate" -d 'Show or change one port\'s state, rate and addresses'
complete -c qpzero -n "__fish_qpzero_needs_command" -f -a "ibping" -d 'Send pings to a port that runs `ibping -S`, or answer them'
complete -c qpzero -n "__fish_qpzero_needs_command" -f -a "saquery" -d 'Query the subnet administrator'
complete -c qpzero -n "__fish_qpzero_using_subcommand up" -l config -d 'Our config file, or rdma-core\'s mlx4.conf [default: the system\'s; none with --sim]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand up" -l socket -d 'Where to listen [default: $QPZERO_SOCKET, else the system\'s socket; with --sim, a path that is printed]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand up" -l sim -d 'Use a modelled card, cabled into this topology file or generated fabric [default: demo]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand up" -l card -d 'The kind of modelled card [default: that of --profile, else mlx4]' -r -f -a "mlx4\t''
mlx5\t''"
complete -c qpzero -n "__fish_qpzero_using_subcommand up" -l profile -d 'Whose capabilities the modelled card has [default: connectx3, or connectx4 for mlx5]' -r -f -a "connectx3\t''
connectx3-pro\t''
connectx2\t''
connectx3-unmixed\t''
connectx3-ib\t''
connectx4\t''
connectx4-ib\t''
connectx6\t''
connectx6-no-smi\t''
connectx6-vf\t''
connectx7-multiplane\t''"
complete -c qpzero -n "__fish_qpzero_using_subcommand up" -l at -d 'The host whose place the card takes [default: the one that the file was captured from, else the first]' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand up" -l once -d 'Report and exit: 0 if the fabric is wholly up, 1 if not'
complete -c qpzero -n "__fish_qpzero_using_subcommand up" -l no-sm -d 'Run no subnet manager'
complete -c qpzero -n "__fish_qpzero_using_subcommand up" -l json -d 'Print the report as JSON'
complete -c qpzero -n "__fish_qpzero_using_subcommand up" -l force -d 'Take a card from the kernel even though it is in use'
complete -c qpzero -n "__fish_qpzero_using_subcommand up" -l console -d 'Take the simulator\'s commands on standard input, FailCard for a catastrophic firmware error, and ResetCard to have firmware read its flash again'
complete -c qpzero -n "__fish_qpzero_using_subcommand up" -s h -l help -d 'Print help'
complete -c qpzero -n "__fish_qpzero_using_subcommand exec" -l socket -d 'The service\'s socket [default: $QPZERO_SOCKET, else the system\'s]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand exec" -s h -l help -d 'Print help'
complete -c qpzero -n "__fish_qpzero_using_subcommand capture" -s c -l count -d 'Stop after this many MADs' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand capture" -s d -l duration -d 'Stop after this many seconds' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand capture" -l socket -d 'The service\'s socket [default: $QPZERO_SOCKET, else the system\'s]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand capture" -s h -l help -d 'Print help'
complete -c qpzero -n "__fish_qpzero_using_subcommand perf" -l listen -d 'Be the far end of one run: wait on this TCP address, such as 10.0.0.1:18515' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand perf" -l connect -d 'Measure against the end that listens on this TCP address' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand perf" -s s -l size -d 'Bytes in a message; K and M multiply by 1024' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand perf" -s n -l iters -d 'Messages to time' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand perf" -l depth -d 'Messages in flight' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand perf" -l config -d 'The config that says which cards our driver runs [default: the system\'s; none with --sim]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand perf" -s C -l device -d 'The card\'s name, PCI address or GUID' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand perf" -s P -l port -d 'The port [default: the first that is active]' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand perf" -l sim -d 'Use a modelled card, cabled into this topology file or generated fabric [default: demo]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand perf" -l card -d 'The kind of modelled card [default: that of --profile, else mlx4]' -r -f -a "mlx4\t''
mlx5\t''"
complete -c qpzero -n "__fish_qpzero_using_subcommand perf" -l profile -d 'Whose capabilities the modelled card has [default: connectx3, or connectx4 for mlx5]' -r -f -a "connectx3\t''
connectx3-pro\t''
connectx2\t''
connectx3-unmixed\t''
connectx3-ib\t''
connectx4\t''
connectx4-ib\t''
connectx6\t''
connectx6-no-smi\t''
connectx6-vf\t''
connectx7-multiplane\t''"
complete -c qpzero -n "__fish_qpzero_using_subcommand perf" -l at -d 'The host whose place the card takes [default: the one that the file was captured from, else the first]' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand perf" -l loopback -d 'Run both ends on one port'
complete -c qpzero -n "__fish_qpzero_using_subcommand perf" -l check -d 'Fill each message with seeded random data, and compare every byte'
complete -c qpzero -n "__fish_qpzero_using_subcommand perf" -l json -d 'Print the result as JSON'
complete -c qpzero -n "__fish_qpzero_using_subcommand perf" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c qpzero -n "__fish_qpzero_using_subcommand port; and not __fish_seen_subcommand_from show set apply release" -l config -d 'The configuration, or rdma-core\'s mlx4.conf [default: /etc/qpzero.toml; in /usr/local/etc on FreeBSD]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand port; and not __fish_seen_subcommand_from show set apply release" -l socket -d 'The socket of a running `qpzero up` [default: $QPZERO_SOCKET, else the system\'s]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand port; and not __fish_seen_subcommand_from show set apply release" -l root -d 'For tests: a folder that stands for the root of a Linux system' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand port; and not __fish_seen_subcommand_from show set apply release" -l dry-run -d 'Print what would be done, and change nothing'
complete -c qpzero -n "__fish_qpzero_using_subcommand port; and not __fish_seen_subcommand_from show set apply release" -s h -l help -d 'Print help'
complete -c qpzero -n "__fish_qpzero_using_subcommand port; and not __fish_seen_subcommand_from show set apply release" -f -a "show" -d 'Show the current, configured, supported and next-boot types, and any setting that competes with ours'
complete -c qpzero -n "__fish_qpzero_using_subcommand port; and not __fish_seen_subcommand_from show set apply release" -f -a "set" -d 'Set a card\'s types now'
complete -c qpzero -n "__fish_qpzero_using_subcommand port; and not __fish_seen_subcommand_from show set apply release" -f -a "apply" -d 'Give every card its configured types, or say how to where they are in flash; silent if they have them'
complete -c qpzero -n "__fish_qpzero_using_subcommand port; and not __fish_seen_subcommand_from show set apply release" -f -a "release" -d 'Give a card that a killed `qpzero up` left behind back to the kernel\'s driver'
complete -c qpzero -n "__fish_qpzero_using_subcommand port; and __fish_seen_subcommand_from show" -l config -d 'The configuration, or rdma-core\'s mlx4.conf [default: /etc/qpzero.toml; in /usr/local/etc on FreeBSD]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand port; and __fish_seen_subcommand_from show" -l socket -d 'The socket of a running `qpzero up` [default: $QPZERO_SOCKET, else the system\'s]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand port; and __fish_seen_subcommand_from show" -l root -d 'For tests: a folder that stands for the root of a Linux system' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand port; and __fish_seen_subcommand_from show" -l json -d 'Print JSON'
complete -c qpzero -n "__fish_qpzero_using_subcommand port; and __fish_seen_subcommand_from show" -l dry-run -d 'Print what would be done, and change nothing'
complete -c qpzero -n "__fish_qpzero_using_subcommand port; and __fish_seen_subcommand_from show" -s h -l help -d 'Print help'
complete -c qpzero -n "__fish_qpzero_using_subcommand port; and __fish_seen_subcommand_from set" -l config -d 'The configuration, or rdma-core\'s mlx4.conf [default: /etc/qpzero.toml; in /usr/local/etc on FreeBSD]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand port; and __fish_seen_subcommand_from set" -l socket -d 'The socket of a running `qpzero up` [default: $QPZERO_SOCKET, else the system\'s]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand port; and __fish_seen_subcommand_from set" -l root -d 'For tests: a folder that stands for the root of a Linux system' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand port; and __fish_seen_subcommand_from set" -l save -d 'Also write the types to the config, so that they hold after a reboot'
complete -c qpzero -n "__fish_qpzero_using_subcommand port; and __fish_seen_subcommand_from set" -l persist -d 'Also write the types to the card\'s flash, which is the only way from ConnectX-4 on. Not yet run on a physical card'
complete -c qpzero -n "__fish_qpzero_using_subcommand port; and __fish_seen_subcommand_from set" -l yes -d 'Write the flash without asking'
complete -c qpzero -n "__fish_qpzero_using_subcommand port; and __fish_seen_subcommand_from set" -l force -d 'Change a port even though the card\'s other port is in use, which interrupts that use'
complete -c qpzero -n "__fish_qpzero_using_subcommand port; and __fish_seen_subcommand_from set" -l dry-run -d 'Print what would be done, and change nothing'
complete -c qpzero -n "__fish_qpzero_using_subcommand port; and __fish_seen_subcommand_from set" -s h -l help -d 'Print help'
complete -c qpzero -n "__fish_qpzero_using_subcommand port; and __fish_seen_subcommand_from apply" -l config -d 'The configuration, or rdma-core\'s mlx4.conf [default: /etc/qpzero.toml; in /usr/local/etc on FreeBSD]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand port; and __fish_seen_subcommand_from apply" -l socket -d 'The socket of a running `qpzero up` [default: $QPZERO_SOCKET, else the system\'s]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand port; and __fish_seen_subcommand_from apply" -l root -d 'For tests: a folder that stands for the root of a Linux system' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand port; and __fish_seen_subcommand_from apply" -l dry-run -d 'Print what would be done, and change nothing'
complete -c qpzero -n "__fish_qpzero_using_subcommand port; and __fish_seen_subcommand_from apply" -s h -l help -d 'Print help'
complete -c qpzero -n "__fish_qpzero_using_subcommand port; and __fish_seen_subcommand_from release" -l config -d 'The configuration, or rdma-core\'s mlx4.conf [default: /etc/qpzero.toml; in /usr/local/etc on FreeBSD]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand port; and __fish_seen_subcommand_from release" -l socket -d 'The socket of a running `qpzero up` [default: $QPZERO_SOCKET, else the system\'s]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand port; and __fish_seen_subcommand_from release" -l root -d 'For tests: a folder that stands for the root of a Linux system' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand port; and __fish_seen_subcommand_from release" -l dry-run -d 'Print what would be done, and change nothing'
complete -c qpzero -n "__fish_qpzero_using_subcommand port; and __fish_seen_subcommand_from release" -s h -l help -d 'Print help'
complete -c qpzero -n "__fish_qpzero_using_subcommand selftest" -l config -d 'The config file, for the card\'s port types' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand selftest" -l card -d 'The kind of modelled card [default: that of --profile, else mlx4]' -r -f -a "mlx4\t''
mlx5\t''"
complete -c qpzero -n "__fish_qpzero_using_subcommand selftest" -l profile -d 'Whose capabilities the modelled card has [default: connectx3, or connectx4 for mlx5]' -r -f -a "connectx3\t''
connectx3-pro\t''
connectx2\t''
connectx3-unmixed\t''
connectx3-ib\t''
connectx4\t''
connectx4-ib\t''
connectx6\t''
connectx6-no-smi\t''
connectx6-vf\t''
connectx7-multiplane\t''"
complete -c qpzero -n "__fish_qpzero_using_subcommand selftest" -l force -d 'Take the card even if it is in use or its ownership lock is held'
complete -c qpzero -n "__fish_qpzero_using_subcommand selftest" -l sim -d 'Test the modelled card, in the built-in fabric'
complete -c qpzero -n "__fish_qpzero_using_subcommand selftest" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c qpzero -n "__fish_qpzero_using_subcommand generate" -s h -l help -d 'Print help'
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -s F -l config -d 'The configuration [default: opensm.conf in /etc/opensm, /etc/rdma or /usr/local/etc/opensm]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -s c -l create-config -d 'Check the configuration, write what would run, and exit' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -s J -l pidfile -d 'Write the process id here' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -l socket -d 'The socket of `qpzero up` or `qpzero sim` [default: QPZERO_SOCKET]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -s g -l guid -d 'GUID of the one port to manage; 0 manages every InfiniBand port' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -s p -l priority -d 'The manager with the highest priority, then the lowest GUID, is master' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -s k -l smkey -d 'Key that subnet managers must share to recognise each other' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -l subnet_prefix -d 'The upper half of every GID' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -s l -l lmc -d 'Each adapter port gets 2^lmc LIDs' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -s R -l routing_engine -d 'Engines to try in turn, with commas between; the default is auto' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -s a -l root_guid_file -d 'GUIDs of the root switches, for updn and ftree' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -s U -l lfts_file -d 'Tables for the file engine' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -s P -l Pconfig -d 'The partitions; the default file may be absent' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -s Z -l part_enforce -d 'Where switches enforce partitions: both, in, out or off' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -s Y -l qos_policy_file -d 'The QoS policy, read when qos is on' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -l sm_sl -d 'Service level on which ports reach the manager' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -s s -l sweep -d 'Seconds between light sweeps; 0 turns them off' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -s n -l maxsmps -d 'Most SMPs in flight, fewer while they are being lost; 0 is the limit of 256' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -s t -l timeout -d 'Milliseconds to wait for the answer to an SMP' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -l retries -d 'Times an unanswered SMP is repeated, in each of two rounds' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -s f -l log_file -d 'The log; stdout and stderr name those streams' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -s L -l log_limit -d 'MiB at which the log starts again; 0 sets no limit' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -l log_prefix -d 'Text at the start of each log message' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -s D -l D -d '0x01 errors + 0x02 information + 0x04 detail + 0x08 debugging + 0x40 dump the routes' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -l dump_files_dir -d 'Folder for opensm-subnet.lst and the route dumps; the default is OSM_TMP_DIR or /var/log' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -s d -l debug -d '' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -s i -l ignore_guids -d '' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -s w -l hop_weights_file -d '' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -s O -l port_search_ordering_file -d '' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -l dimn_ports_file -d '' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -s M -l lid_matrix_file -d '' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -s S -l sadb_file -d 'Never read; if one is named, hosts are asked to register again in spite of no_clients_rereg' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -s u -l cn_guid_file -d '' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -s G -l io_guid_file -d '' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -s H -l max_reverse_hops -d '' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -s m -l ids_guid_file -d '' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -s X -l guid_routing_order_file -d '' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -s q -l console -d '' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -s C -l console-port -d '' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -l scatter-ports -d '' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -l cc_key -d '' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -l perfmgr_sweep_time_s -d '' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -l prefix_routes_file -d '' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -l lash_start_vl -d '' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -l torus_config -d '' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -l nue_max_num_vls -d '' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -s o -l once -d 'Bring the subnet up and exit; the status is 1 if it is not wholly up'
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -l keep-qos -d 'Leave SL-to-VL and arbitration tables as they are'
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -s B -l daemon -d 'Run in the background'
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -s I -l inactive -d 'Start inactive, until a master says otherwise'
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -s r -l reassign_lids -d 'Ignore present and remembered LIDs at start'
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -s x -l honor_guid2lid -d 'Let guid2lid overrule the LIDs that ports hold'
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -s z -l connect_roots -d 'Give updn and ftree routes between all switches'
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -s N -l no_part_enforce -d 'The same as part_enforce off'
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -s W -l allow_both_pkeys -d 'Let a port be both a full and a limited member of a partition'
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -s Q -l qos -d 'Apply the qos_ keys and the policy file, instead of the default tables'
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -l consolidate_ipv6_snm_req -d 'Give all IPv6 solicited-node groups of a partition one multicast LID'
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -s e -l erase_log_file -d 'Set accum_log_file to FALSE'
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -s v -l verbose -d 'Log one level more'
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -s V -l V -d 'Set log_flags to 0xff'
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -s A -l ucast_cache -d ''
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -s y -l stay_on_fatal -d 'Set exit_on_fatal to FALSE'
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -l port-shifting -d ''
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -l congestion_control -d ''
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -l perfmgr -d ''
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -l do_mesh_analysis -d ''
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -l guid_routing_order_no_scatter -d ''
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -l version -d 'Print the version'
complete -c qpzero -n "__fish_qpzero_using_subcommand sm" -s h -l help -d 'Print help'
complete -c qpzero -n "__fish_qpzero_using_subcommand ctl; and not __fish_seen_subcommand_from reroute" -l timeout -d 'How long to wait for the result. The manager finishes its work regardless' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ctl; and not __fish_seen_subcommand_from reroute" -l socket -d 'The socket of the service or simulator that the manager was given [default: $QPZERO_SOCKET]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand ctl; and not __fish_seen_subcommand_from reroute" -l json -d 'Print the result as JSON'
complete -c qpzero -n "__fish_qpzero_using_subcommand ctl; and not __fish_seen_subcommand_from reroute" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c qpzero -n "__fish_qpzero_using_subcommand ctl; and not __fish_seen_subcommand_from reroute" -f -a "reroute" -d 'Route every subnet afresh, and say how many table entries moved'
complete -c qpzero -n "__fish_qpzero_using_subcommand ctl; and __fish_seen_subcommand_from reroute" -l timeout -d 'How long to wait for the result. The manager finishes its work regardless' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ctl; and __fish_seen_subcommand_from reroute" -l socket -d 'The socket of the service or simulator that the manager was given [default: $QPZERO_SOCKET]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand ctl; and __fish_seen_subcommand_from reroute" -l json -d 'Print the result as JSON'
complete -c qpzero -n "__fish_qpzero_using_subcommand ctl; and __fish_seen_subcommand_from reroute" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c qpzero -n "__fish_qpzero_using_subcommand route" -s R -l engine -d 'Engines to try in turn: auto, minhop, updn, dnup, ftree, file; no_fallback [default: auto]' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand route" -s a -l root-guid-file -d 'The top switches for updn and ftree, one GUID a line' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand route" -s U -l lfts-file -d 'The tables for the file engine' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand route" -s l -l lmc -d 'Give each host 2^N LIDs [default: as in the file]' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand route" -l without -d 'What if NODE, or the cable at NODE[PORT] or NODE:PORT, failed; may be repeated' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand route" -l tables -d 'Verify the output of ibroute or dump_fts in these files or folders instead of routing' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand route" -l dump -d 'Write the fabric and its tables into this folder in OpenSM\'s formats' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand route" -l json -d 'Print the verdict as JSON'
complete -c qpzero -n "__fish_qpzero_using_subcommand route" -s h -l help -d 'Print help'
complete -c qpzero -n "__fish_qpzero_using_subcommand sim" -l socket -d 'Where to listen [default: QPZERO_SOCKET, or a path that is printed]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand sim" -l card -d 'Give hosts this family of card, named mlx4_0 or mlx5_0, and choose the default profile for --vfio-user [default: a ConnectX-3 named ibsim0]' -r -f -a "mlx4\t''
mlx5\t''"
complete -c qpzero -n "__fish_qpzero_using_subcommand sim" -l seed -d 'Decides which packets are lost or delayed' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sim" -s f -l file -d 'Write the console\'s output to a file' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand sim" -s L -l Linearcap -d 'Size of the switches\' unicast tables' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sim" -s M -l Mcastcap -d 'Size of the switches\' multicast tables' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sim" -s N -l Nodes -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sim" -s S -l Switches -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sim" -s P -l Ports -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sim" -s l -l listen -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sim" -l vfio-user -d 'Serve a modelled ConnectX card on this socket, for QEMU\'s vfio-user-pci device; repeat it for more cards' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand sim" -l at -d 'The host whose place each card takes [default for the first card: the one that the file was captured from, else the first]' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sim" -l profile -d 'Which card each is; the last one given stands for the rest [default: connectx3, or connectx4 for mlx5]' -r -f -a "connectx3\t''
connectx3-pro\t''
connectx2\t''
connectx3-unmixed\t''
connectx3-ib\t''
connectx4\t''
connectx4-ib\t''
connectx6\t''
connectx6-no-smi\t''
connectx6-vf\t''
connectx7-multiplane\t''"
complete -c qpzero -n "__fish_qpzero_using_subcommand sim" -l cable -d 'What is plugged into a port: fabric (the default), ethernet or none' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sim" -l trace -d 'Write each firmware command of the first card, with its mailboxes, to a file' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand sim" -s n -l no-console -d 'Do not read standard input'
complete -c qpzero -n "__fish_qpzero_using_subcommand sim" -s v -l verbose -d 'Log links that come and go, and traps'
complete -c qpzero -n "__fish_qpzero_using_subcommand sim" -s s -l start -d 'No effect: the fabric always runs'
complete -c qpzero -n "__fish_qpzero_using_subcommand sim" -s I -l Ignoredups
complete -c qpzero -n "__fish_qpzero_using_subcommand sim" -s p -l parsedebug
complete -c qpzero -n "__fish_qpzero_using_subcommand sim" -s r -l remote
complete -c qpzero -n "__fish_qpzero_using_subcommand sim" -l Version
complete -c qpzero -n "__fish_qpzero_using_subcommand sim" -s h -l help -d 'Print help'
complete -c qpzero -n "__fish_qpzero_using_subcommand sim" -s V -l version -d 'Print version'
complete -c qpzero -n "__fish_qpzero_using_subcommand doctor" -l expect -d 'Compare the cabling with a saved topology' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand doctor" -s F -l sm-config -d 'Compare the QoS tables with an opensm.conf [default: the one that --config names]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand doctor" -l config -d 'Compare the local ports\' types with this file [default: /etc/qpzero.toml]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand doctor" -l sl -d 'Service levels that applications use, beyond those that the subnet administrator hands out' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand doctor" -l interval -d 'The least time between the two readings of the error counters' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand doctor" -s C -l Ca -d 'The local adapter to use' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand doctor" -s P -l Port -d 'The local port to use' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand doctor" -s t -l timeout -d 'How long to wait for each of the four tries of a query' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand doctor" -s y -l m_key -d 'The M_Key to send' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand doctor" -l socket -d 'The socket of the service or the simulator [default: $QPZERO_SOCKET]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand doctor" -l json -d 'Print one JSON object'
complete -c qpzero -n "__fish_qpzero_using_subcommand doctor" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c qpzero -n "__fish_qpzero_using_subcommand map" -s o -l output -d 'Where to write [default: standard output]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand map" -l format -d '[default: by the output\'s extension, or html]' -r -f -a "html\t'One self-contained page, with search'
svg\t''
dot\t'For Graphviz'"
complete -c qpzero -n "__fish_qpzero_using_subcommand map" -l expect -d 'Compare the cabling with a saved topology' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand map" -s F -l sm-config -d 'Compare the QoS tables with an opensm.conf [default: the one that --config names]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand map" -l config -d 'Compare the local ports\' types with this file [default: /etc/qpzero.toml]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand map" -l sl -d 'Service levels that applications use, beyond those that the subnet administrator hands out' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand map" -l interval -d 'The least time between the two readings of the error counters' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand map" -s C -l Ca -d 'The local adapter to use' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand map" -s P -l Port -d 'The local port to use' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand map" -s t -l timeout -d 'How long to wait for each of the four tries of a query' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand map" -s y -l m_key -d 'The M_Key to send' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand map" -l socket -d 'The socket of the service or the simulator [default: $QPZERO_SOCKET]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand map" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c qpzero -n "__fish_qpzero_using_subcommand monitor" -l listen -d 'Where to serve' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand monitor" -l deadline -d 'How long a scrape may take; it then returns what it has' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand monitor" -l refresh -d 'How long to keep the topology when no change is seen' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand monitor" -s C -l Ca -d 'The local adapter to use' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand monitor" -s P -l Port -d 'The local port to use' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand monitor" -s t -l timeout -d 'How long to wait for each of the four tries of a query' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand monitor" -s y -l m_key -d 'The M_Key to send' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand monitor" -l socket -d 'The socket of the service or the simulator [default: $QPZERO_SOCKET]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand monitor" -l once -d 'Print one scrape and exit, with status 1 if it is incomplete'
complete -c qpzero -n "__fish_qpzero_using_subcommand monitor" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibstat" -l socket -d 'The socket of the service or the simulator [default: $QPZERO_SOCKET]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand ibstat" -s z -l config -d 'Read defaults from this file, after /etc/infiniband-diags/ibdiag.conf' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand ibstat" -s l -l list_of_cas -d 'List the adapters\' names'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibstat" -s s -l short -d 'Leave out the ports'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibstat" -s p -l port_list -d 'List the ports\' GUIDs'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibstat" -l json -d 'Print one JSON object instead of the stock text'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibstat" -s v -l verbose -d 'Say more'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibstat" -s d -l debug -d 'Show each query and its answer on standard error'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibstat" -s h -l help -d 'Print help'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibstat" -s V -l version -d 'Print version'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibstatus" -l socket -d 'The socket of the service or the simulator [default: $QPZERO_SOCKET]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand ibstatus" -s z -l config -d 'Read defaults from this file, after /etc/infiniband-diags/ibdiag.conf' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand ibstatus" -l json -d 'Print one JSON object instead of the stock text'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibstatus" -s v -l verbose -d 'Say more'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibstatus" -s d -l debug -d 'Show each query and its answer on standard error'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibstatus" -s h -l help -d 'Print help'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibstatus" -s V -l version -d 'Print version'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibnetdiscover" -l cache -d 'Also save the fabric in this binary file' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand ibnetdiscover" -l load-cache -d 'Take the fabric from a file of --cache' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand ibnetdiscover" -l diff -d 'Print the differences from a file of --cache' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand ibnetdiscover" -l diffcheck -d 'What --diff compares' -r -f -a "sw\t''
ca\t''
router\t''
port\t''
lid\t''
nodedesc\t''"
complete -c qpzero -n "__fish_qpzero_using_subcommand ibnetdiscover" -s o -l outstanding_smps -d 'The most SMPs in flight during the scan' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibnetdiscover" -l node-name-map -d 'Lines of `GUID "name"` that replace node descriptions [default: /etc/rdma/ib-node-name-map]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand ibnetdiscover" -s C -l Ca -d 'The local adapter to use' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibnetdiscover" -s P -l Port -d 'The local port to use' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibnetdiscover" -s t -l timeout -d 'How long to wait for each try of a query [default: 1000]' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibnetdiscover" -s y -l m_key -d 'The M_Key to send; anything but a number asks for it' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibnetdiscover" -s Y -l pkey-idx -d 'The index of the P_Key for all but SMPs' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibnetdiscover" -l socket -d 'The socket of the service or the simulator [default: $QPZERO_SOCKET]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand ibnetdiscover" -s z -l config -d 'Read defaults from this file, after /etc/infiniband-diags/ibdiag.conf' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand ibnetdiscover" -s f -l full -d 'Add each port\'s speed, width and VL codes'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibnetdiscover" -s s -l show -d 'Show each node as it is met'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibnetdiscover" -s l -l list -d 'List the nodes'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibnetdiscover" -s H -l Hca_list -d 'List the adapters'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibnetdiscover" -s S -l Switch_list -d 'List the switches'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibnetdiscover" -s R -l Router_list -d 'List the routers'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibnetdiscover" -s g -l grouping -d 'Group the nodes by chassis'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibnetdiscover" -s p -l ports -d 'Print one line for each port'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibnetdiscover" -s m -l max_hops -d 'Report the length of the longest route'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibnetdiscover" -s e -l errors -d 'Show each query that fails on standard error'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibnetdiscover" -l json -d 'Print one JSON object instead of the stock text'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibnetdiscover" -s v -l verbose -d 'Say more'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibnetdiscover" -s d -l debug -d 'Show each query and its answer on standard error'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibnetdiscover" -s h -l help -d 'Print help'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibnetdiscover" -s V -l version -d 'Print version'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibhosts" -s C -l Ca -d 'The local adapter to use' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibhosts" -s P -l Port -d 'The local port to use' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibhosts" -s t -l timeout -d 'How long to wait for each try of a query [default: 1000]' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibhosts" -s y -l m_key -d 'The M_Key to send; anything but a number asks for it' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibhosts" -s Y -l pkey-idx -d 'The index of the P_Key for all but SMPs' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibhosts" -l socket -d 'The socket of the service or the simulator [default: $QPZERO_SOCKET]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand ibhosts" -s z -l config -d 'Read defaults from this file, after /etc/infiniband-diags/ibdiag.conf' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand ibhosts" -s e -l errors -d 'Show each query that fails on standard error'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibhosts" -l json -d 'Print one JSON object instead of the stock text'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibhosts" -s v -l verbose -d 'Say more'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibhosts" -s d -l debug -d 'Show each query and its answer on standard error'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibhosts" -s h -l help -d 'Print help'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibhosts" -s V -l version -d 'Print version'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibswitches" -s C -l Ca -d 'The local adapter to use' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibswitches" -s P -l Port -d 'The local port to use' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibswitches" -s t -l timeout -d 'How long to wait for each try of a query [default: 1000]' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibswitches" -s y -l m_key -d 'The M_Key to send; anything but a number asks for it' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibswitches" -s Y -l pkey-idx -d 'The index of the P_Key for all but SMPs' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibswitches" -l socket -d 'The socket of the service or the simulator [default: $QPZERO_SOCKET]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand ibswitches" -s z -l config -d 'Read defaults from this file, after /etc/infiniband-diags/ibdiag.conf' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand ibswitches" -s e -l errors -d 'Show each query that fails on standard error'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibswitches" -l json -d 'Print one JSON object instead of the stock text'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibswitches" -s v -l verbose -d 'Say more'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibswitches" -s d -l debug -d 'Show each query and its answer on standard error'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibswitches" -s h -l help -d 'Print help'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibswitches" -s V -l version -d 'Print version'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibnodes" -s C -l Ca -d 'The local adapter to use' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibnodes" -s P -l Port -d 'The local port to use' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibnodes" -s t -l timeout -d 'How long to wait for each try of a query [default: 1000]' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibnodes" -s y -l m_key -d 'The M_Key to send; anything but a number asks for it' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibnodes" -s Y -l pkey-idx -d 'The index of the P_Key for all but SMPs' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibnodes" -l socket -d 'The socket of the service or the simulator [default: $QPZERO_SOCKET]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand ibnodes" -s z -l config -d 'Read defaults from this file, after /etc/infiniband-diags/ibdiag.conf' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand ibnodes" -s e -l errors -d 'Show each query that fails on standard error'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibnodes" -l json -d 'Print one JSON object instead of the stock text'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibnodes" -s v -l verbose -d 'Say more'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibnodes" -s d -l debug -d 'Show each query and its answer on standard error'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibnodes" -s h -l help -d 'Print help'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibnodes" -s V -l version -d 'Print version'
complete -c qpzero -n "__fish_qpzero_using_subcommand iblinkinfo" -s n -l hops -d 'How far from the first node to scan' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand iblinkinfo" -l diff -d 'Print the differences from a file of `ibnetdiscover --cache`' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand iblinkinfo" -l diffcheck -d 'What --diff compares' -r -f -a "port\t''
state\t''
lid\t''
nodedesc\t''"
complete -c qpzero -n "__fish_qpzero_using_subcommand iblinkinfo" -l filterdownports -d 'Leave out the down ports that were also down in this file of `ibnetdiscover --cache`' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand iblinkinfo" -s s -l sm_port -d 'The LID of the subnet administrator to ask' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand iblinkinfo" -s D -l Direct -d 'Only the node at this directed route' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand iblinkinfo" -l load-cache -d 'Take the fabric from this file of `ibnetdiscover --cache`' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand iblinkinfo" -s o -l outstanding_smps -d 'The most SMPs in flight during the scan' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand iblinkinfo" -l node-name-map -d 'Lines of `GUID "name"` that replace node descriptions [default: /etc/rdma/ib-node-name-map]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand iblinkinfo" -s C -l Ca -d 'The local adapter to use' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand iblinkinfo" -s P -l Port -d 'The local port to use' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand iblinkinfo" -s t -l timeout -d 'How long to wait for each try of a query [default: 1000]' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand iblinkinfo" -s y -l m_key -d 'The M_Key to send; anything but a number asks for it' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand iblinkinfo" -s Y -l pkey-idx -d 'The index of the P_Key for all but SMPs' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand iblinkinfo" -l socket -d 'The socket of the service or the simulator [default: $QPZERO_SOCKET]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand iblinkinfo" -s z -l config -d 'Read defaults from this file, after /etc/infiniband-diags/ibdiag.conf' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand iblinkinfo" -s G -s S -l port-guid -d 'Only the node with this port GUID' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand iblinkinfo" -s a -l all -d 'With -D or -G, print every node that the scan met'
complete -c qpzero -n "__fish_qpzero_using_subcommand iblinkinfo" -s d -l down -d 'Print only the ports that are down'
complete -c qpzero -n "__fish_qpzero_using_subcommand iblinkinfo" -s l -l line -d 'Print everything about a link on one line'
complete -c qpzero -n "__fish_qpzero_using_subcommand iblinkinfo" -s p -l additional -d 'Add each port\'s head-of-queue lifetime and VL stall count'
complete -c qpzero -n "__fish_qpzero_using_subcommand iblinkinfo" -l switches-only -d 'Print only switches'
complete -c qpzero -n "__fish_qpzero_using_subcommand iblinkinfo" -l cas-only -d 'Print only channel adapters'
complete -c qpzero -n "__fish_qpzero_using_subcommand iblinkinfo" -s e -l errors -d 'Show each query that fails on standard error'
complete -c qpzero -n "__fish_qpzero_using_subcommand iblinkinfo" -l json -d 'Print one JSON object instead of the stock text'
complete -c qpzero -n "__fish_qpzero_using_subcommand iblinkinfo" -s v -l verbose -d 'Say more'
complete -c qpzero -n "__fish_qpzero_using_subcommand iblinkinfo" -l debug -d 'Show each query and its answer on standard error'
complete -c qpzero -n "__fish_qpzero_using_subcommand iblinkinfo" -s h -l help -d 'Print help'
complete -c qpzero -n "__fish_qpzero_using_subcommand iblinkinfo" -s V -l version -d 'Print version'
complete -c qpzero -n "__fish_qpzero_using_subcommand smpquery" -s s -l sm_port -d 'The LID of the subnet administrator to ask' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand smpquery" -l node-name-map -d 'Lines of `GUID "name"` that replace node descriptions [default: /etc/rdma/ib-node-name-map]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand smpquery" -s C -l Ca -d 'The local adapter to use' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand smpquery" -s P -l Port -d 'The local port to use' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand smpquery" -s t -l timeout -d 'How long to wait for each try of a query [default: 1000]' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand smpquery" -s y -l m_key -d 'The M_Key to send; anything but a number asks for it' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand smpquery" -s Y -l pkey-idx -d 'The index of the P_Key for all but SMPs' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand smpquery" -l socket -d 'The socket of the service or the simulator [default: $QPZERO_SOCKET]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand smpquery" -s z -l config -d 'Read defaults from this file, after /etc/infiniband-diags/ibdiag.conf' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand smpquery" -s c -l combined -d 'The address is a LID, followed by a directed route from there'
complete -c qpzero -n "__fish_qpzero_using_subcommand smpquery" -s x -l extended -d 'Tell the port that we know extended speeds'
complete -c qpzero -n "__fish_qpzero_using_subcommand smpquery" -s K -l show_keys -d 'Print the M_Key'
complete -c qpzero -n "__fish_qpzero_using_subcommand smpquery" -s D -l Direct -d 'The address is a directed route, such as 0,1,17'
complete -c qpzero -n "__fish_qpzero_using_subcommand smpquery" -s L -l Lid -d 'The address is a LID (the default)'
complete -c qpzero -n "__fish_qpzero_using_subcommand smpquery" -s G -l Guid -d 'The address is a port GUID, which the subnet administrator looks up'
complete -c qpzero -n "__fish_qpzero_using_subcommand smpquery" -s e -l errors -d 'Show each query that fails on standard error'
complete -c qpzero -n "__fish_qpzero_using_subcommand smpquery" -l json -d 'Print one JSON object instead of the stock text'
complete -c qpzero -n "__fish_qpzero_using_subcommand smpquery" -s v -l verbose -d 'Say more'
complete -c qpzero -n "__fish_qpzero_using_subcommand smpquery" -s d -l debug -d 'Show each query and its answer on standard error'
complete -c qpzero -n "__fish_qpzero_using_subcommand smpquery" -s h -l help -d 'Print help'
complete -c qpzero -n "__fish_qpzero_using_subcommand smpquery" -s V -l version -d 'Print version'
complete -c qpzero -n "__fish_qpzero_using_subcommand smpdump" -s C -l Ca -d 'The local adapter to use' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand smpdump" -s P -l Port -d 'The local port to use' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand smpdump" -s t -l timeout -d 'How long to wait for each try of a query [default: 1000]' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand smpdump" -s y -l m_key -d 'The M_Key to send; anything but a number asks for it' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand smpdump" -s Y -l pkey-idx -d 'The index of the P_Key for all but SMPs' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand smpdump" -l socket -d 'The socket of the service or the simulator [default: $QPZERO_SOCKET]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand smpdump" -s z -l config -d 'Read defaults from this file, after /etc/infiniband-diags/ibdiag.conf' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand smpdump" -s s -l string -d 'Print the attribute as text'
complete -c qpzero -n "__fish_qpzero_using_subcommand smpdump" -s D -l Direct -d 'The address is a directed route, such as 0,1,17'
complete -c qpzero -n "__fish_qpzero_using_subcommand smpdump" -s L -l Lid -d 'The address is a LID (the default)'
complete -c qpzero -n "__fish_qpzero_using_subcommand smpdump" -s e -l errors -d 'Show each query that fails on standard error'
complete -c qpzero -n "__fish_qpzero_using_subcommand smpdump" -l json -d 'Print one JSON object instead of the stock text'
complete -c qpzero -n "__fish_qpzero_using_subcommand smpdump" -s v -l verbose -d 'Say more'
complete -c qpzero -n "__fish_qpzero_using_subcommand smpdump" -s d -l debug -d 'Show each query and its answer on standard error'
complete -c qpzero -n "__fish_qpzero_using_subcommand smpdump" -s h -l help -d 'Print help'
complete -c qpzero -n "__fish_qpzero_using_subcommand smpdump" -s V -l version -d 'Print version'
complete -c qpzero -n "__fish_qpzero_using_subcommand sminfo" -s s -l state -d 'The state to put in a Set, from 0 to 3' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sminfo" -s p -l priority -d 'The priority to put in a Set, from 0 to 15' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sminfo" -s a -l activity -d 'The activity count to put in a Set' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sminfo" -s C -l Ca -d 'The local adapter to use' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sminfo" -s P -l Port -d 'The local port to use' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sminfo" -s t -l timeout -d 'How long to wait for each try of a query [default: 1000]' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sminfo" -s y -l m_key -d 'The M_Key to send; anything but a number asks for it' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sminfo" -s Y -l pkey-idx -d 'The index of the P_Key for all but SMPs' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sminfo" -l socket -d 'The socket of the service or the simulator [default: $QPZERO_SOCKET]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand sminfo" -s z -l config -d 'Read defaults from this file, after /etc/infiniband-diags/ibdiag.conf' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand sminfo" -l sm_port -d 'The LID of the subnet administrator to ask' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand sminfo" -s D -l Direct -d 'The address is a directed route, such as 0,1,17'
complete -c qpzero -n "__fish_qpzero_using_subcommand sminfo" -s L -l Lid -d 'The address is a LID (the default)'
complete -c qpzero -n "__fish_qpzero_using_subcommand sminfo" -s G -l Guid -d 'The address is a port GUID, which the subnet administrator looks up'
complete -c qpzero -n "__fish_qpzero_using_subcommand sminfo" -s e -l errors -d 'Show each query that fails on standard error'
complete -c qpzero -n "__fish_qpzero_using_subcommand sminfo" -l json -d 'Print one JSON object instead of the stock text'
complete -c qpzero -n "__fish_qpzero_using_subcommand sminfo" -s v -l verbose -d 'Say more'
complete -c qpzero -n "__fish_qpzero_using_subcommand sminfo" -s d -l debug -d 'Show each query and its answer on standard error'
complete -c qpzero -n "__fish_qpzero_using_subcommand sminfo" -s h -l help -d 'Print help'
complete -c qpzero -n "__fish_qpzero_using_subcommand sminfo" -s V -l version -d 'Print version'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibaddr" -s s -l sm_port -d 'The LID of the subnet administrator to ask' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibaddr" -s C -l Ca -d 'The local adapter to use' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibaddr" -s P -l Port -d 'The local port to use' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibaddr" -s t -l timeout -d 'How long to wait for each try of a query [default: 1000]' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibaddr" -s y -l m_key -d 'The M_Key to send; anything but a number asks for it' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibaddr" -s Y -l pkey-idx -d 'The index of the P_Key for all but SMPs' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibaddr" -l socket -d 'The socket of the service or the simulator [default: $QPZERO_SOCKET]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand ibaddr" -s z -l config -d 'Read defaults from this file, after /etc/infiniband-diags/ibdiag.conf' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand ibaddr" -s g -l gid_show -d 'Show the GID'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibaddr" -s l -l lid_show -d 'Show the LIDs'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibaddr" -s L -l Lid_show -d 'Show the LIDs in decimal'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibaddr" -s D -l Direct -d 'The address is a directed route, such as 0,1,17'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibaddr" -s G -l Guid -d 'The address is a port GUID, which the subnet administrator looks up'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibaddr" -s e -l errors -d 'Show each query that fails on standard error'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibaddr" -l json -d 'Print one JSON object instead of the stock text'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibaddr" -s v -l verbose -d 'Say more'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibaddr" -s d -l debug -d 'Show each query and its answer on standard error'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibaddr" -l by-lid -d 'The address is a LID (the default)'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibaddr" -s h -l help -d 'Print help'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibaddr" -s V -l version -d 'Print version'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibroute" -s s -l sm_port -d 'The LID of the subnet administrator to ask' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibroute" -l node-name-map -d 'Lines of `GUID "name"` that replace node descriptions [default: /etc/rdma/ib-node-name-map]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand ibroute" -s C -l Ca -d 'The local adapter to use' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibroute" -s P -l Port -d 'The local port to use' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibroute" -s t -l timeout -d 'How long to wait for each try of a query [default: 1000]' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibroute" -s y -l m_key -d 'The M_Key to send; anything but a number asks for it' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibroute" -s Y -l pkey-idx -d 'The index of the P_Key for all but SMPs' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibroute" -l socket -d 'The socket of the service or the simulator [default: $QPZERO_SOCKET]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand ibroute" -s z -l config -d 'Read defaults from this file, after /etc/infiniband-diags/ibdiag.conf' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand ibroute" -s D -l Direct -d 'The address is a directed route, such as 0,1,17'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibroute" -s L -l Lid -d 'The address is a LID (the default)'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibroute" -s G -l Guid -d 'The address is a port GUID, which the subnet administrator looks up'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibroute" -s a -l all -d 'Also show the LIDs without a route'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibroute" -s n -l no_dests -d 'Do not name the destinations'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibroute" -s M -l Multicast -d 'Show the multicast table'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibroute" -s e -l errors -d 'Show each query that fails on standard error'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibroute" -l json -d 'Print one JSON object instead of the stock text'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibroute" -s v -l verbose -d 'Say more'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibroute" -s d -l debug -d 'Show each query and its answer on standard error'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibroute" -s h -l help -d 'Print help'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibroute" -s V -l version -d 'Print version'
complete -c qpzero -n "__fish_qpzero_using_subcommand dump_fts" -l node-name-map -d 'Lines of `GUID "name"` that replace node descriptions [default: /etc/rdma/ib-node-name-map]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand dump_fts" -s C -l Ca -d 'The local adapter to use' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand dump_fts" -s P -l Port -d 'The local port to use' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand dump_fts" -s t -l timeout -d 'How long to wait for each try of a query [default: 1000]' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand dump_fts" -s y -l m_key -d 'The M_Key to send; anything but a number asks for it' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand dump_fts" -s Y -l pkey-idx -d 'The index of the P_Key for all but SMPs' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand dump_fts" -l socket -d 'The socket of the service or the simulator [default: $QPZERO_SOCKET]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand dump_fts" -s z -l config -d 'Read defaults from this file, after /etc/infiniband-diags/ibdiag.conf' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand dump_fts" -s a -l all -d 'Also show the LIDs without a route'
complete -c qpzero -n "__fish_qpzero_using_subcommand dump_fts" -s n -l no_dests -d 'Do not name the destinations'
complete -c qpzero -n "__fish_qpzero_using_subcommand dump_fts" -s M -l Multicast -d 'Show the multicast table'
complete -c qpzero -n "__fish_qpzero_using_subcommand dump_fts" -s e -l errors -d 'Show each query that fails on standard error'
complete -c qpzero -n "__fish_qpzero_using_subcommand dump_fts" -l json -d 'Print one JSON object instead of the stock text'
complete -c qpzero -n "__fish_qpzero_using_subcommand dump_fts" -s v -l verbose -d 'Say more'
complete -c qpzero -n "__fish_qpzero_using_subcommand dump_fts" -s d -l debug -d 'Show each query and its answer on standard error'
complete -c qpzero -n "__fish_qpzero_using_subcommand dump_fts" -s h -l help -d 'Print help'
complete -c qpzero -n "__fish_qpzero_using_subcommand dump_fts" -s V -l version -d 'Print version'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibtracert" -s m -l mlid -d 'Follow this multicast LID' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibtracert" -l ports-file -d 'Trace each pair of addresses in this file, one pair to a line' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand ibtracert" -s s -l sm_port -d 'The LID of the subnet administrator to ask' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibtracert" -l node-name-map -d 'Lines of `GUID "name"` that replace node descriptions [default: /etc/rdma/ib-node-name-map]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand ibtracert" -s C -l Ca -d 'The local adapter to use' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibtracert" -s P -l Port -d 'The local port to use' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibtracert" -s t -l timeout -d 'How long to wait for each try of a query [default: 1000]' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibtracert" -s y -l m_key -d 'The M_Key to send; anything but a number asks for it' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibtracert" -s Y -l pkey-idx -d 'The index of the P_Key for all but SMPs' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibtracert" -l socket -d 'The socket of the service or the simulator [default: $QPZERO_SOCKET]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand ibtracert" -s z -l config -d 'Read defaults from this file, after /etc/infiniband-diags/ibdiag.conf' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand ibtracert" -s f -l force -d 'Follow the tables even if the destination does not answer'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibtracert" -s n -l no_info -d 'Print only GUIDs and port numbers'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibtracert" -s L -l Lid -d 'The address is a LID (the default)'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibtracert" -s G -l Guid -d 'The address is a port GUID, which the subnet administrator looks up'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibtracert" -s e -l errors -d 'Show each query that fails on standard error'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibtracert" -l json -d 'Print one JSON object instead of the stock text'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibtracert" -s v -l verbose -d 'Say more'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibtracert" -s d -l debug -d 'Show each query and its answer on standard error'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibtracert" -s h -l help -d 'Print help'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibtracert" -s V -l version -d 'Print version'
complete -c qpzero -n "__fish_qpzero_using_subcommand perfquery" -s s -l sm_port -d 'The LID of the subnet administrator to ask' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand perfquery" -s C -l Ca -d 'The local adapter to use' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand perfquery" -s P -l Port -d 'The local port to use' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand perfquery" -s t -l timeout -d 'How long to wait for each try of a query [default: 1000]' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand perfquery" -s y -l m_key -d 'The M_Key to send; anything but a number asks for it' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand perfquery" -s Y -l pkey-idx -d 'The index of the P_Key for all but SMPs' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand perfquery" -l socket -d 'The socket of the service or the simulator [default: $QPZERO_SOCKET]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand perfquery" -s z -l config -d 'Read defaults from this file, after /etc/infiniband-diags/ibdiag.conf' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand perfquery" -s x -l extended -d 'Read the 64-bit counters'
complete -c qpzero -n "__fish_qpzero_using_subcommand perfquery" -s a -l all_ports -d 'Show the sum over the ports'
complete -c qpzero -n "__fish_qpzero_using_subcommand perfquery" -s l -l loop_ports -d 'Show each of the ports'
complete -c qpzero -n "__fish_qpzero_using_subcommand perfquery" -s r -l reset_after_read -d 'Clear the counters after reading them'
complete -c qpzero -n "__fish_qpzero_using_subcommand perfquery" -s R -l Reset_only -d 'Clear the counters without reading them'
complete -c qpzero -n "__fish_qpzero_using_subcommand perfquery" -s L -l Lid -d 'The address is a LID (the default)'
complete -c qpzero -n "__fish_qpzero_using_subcommand perfquery" -s G -l Guid -d 'The address is a port GUID, which the subnet administrator looks up'
complete -c qpzero -n "__fish_qpzero_using_subcommand perfquery" -s e -l errors -d 'Show each query that fails on standard error'
complete -c qpzero -n "__fish_qpzero_using_subcommand perfquery" -l json -d 'Print one JSON object instead of the stock text'
complete -c qpzero -n "__fish_qpzero_using_subcommand perfquery" -s v -l verbose -d 'Say more'
complete -c qpzero -n "__fish_qpzero_using_subcommand perfquery" -s d -l debug -d 'Show each query and its answer on standard error'
complete -c qpzero -n "__fish_qpzero_using_subcommand perfquery" -s X -l xmtsl -d 'Data sent on each SL'
complete -c qpzero -n "__fish_qpzero_using_subcommand perfquery" -s S -l rcvsl -d 'Data received on each SL'
complete -c qpzero -n "__fish_qpzero_using_subcommand perfquery" -s D -l xmtdisc -d 'Discards by cause'
complete -c qpzero -n "__fish_qpzero_using_subcommand perfquery" -s E -l rcverr -d 'Receive errors by cause'
complete -c qpzero -n "__fish_qpzero_using_subcommand perfquery" -s T -l extended_speeds -d 'Block errors and corrections at FDR and above'
complete -c qpzero -n "__fish_qpzero_using_subcommand perfquery" -l oprcvcounters -d 'Packets and data received with the sampled opcode'
complete -c qpzero -n "__fish_qpzero_using_subcommand perfquery" -l flowctlcounters -d 'Flow-control packets'
complete -c qpzero -n "__fish_qpzero_using_subcommand perfquery" -l vloppackets -d 'Packets with the sampled opcode on each VL'
complete -c qpzero -n "__fish_qpzero_using_subcommand perfquery" -l vlopdata -d 'Data with the sampled opcode on each VL'
complete -c qpzero -n "__fish_qpzero_using_subcommand perfquery" -l vlxmitflowctlerrors -d 'Flow-control update errors on each VL'
complete -c qpzero -n "__fish_qpzero_using_subcommand perfquery" -l vlxmitcounters -d 'Ticks spent waiting to send on each VL'
complete -c qpzero -n "__fish_qpzero_using_subcommand perfquery" -l swportvlcong -d 'Discards for congestion on each VL'
complete -c qpzero -n "__fish_qpzero_using_subcommand perfquery" -l rcvcc -d 'Congestion notices received'
complete -c qpzero -n "__fish_qpzero_using_subcommand perfquery" -l slrcvfecn -d 'Forward congestion notices on each SL'
complete -c qpzero -n "__fish_qpzero_using_subcommand perfquery" -l slrcvbecn -d 'Backward congestion notices on each SL'
complete -c qpzero -n "__fish_qpzero_using_subcommand perfquery" -l xmitcc -d 'Time spent congested'
complete -c qpzero -n "__fish_qpzero_using_subcommand perfquery" -l vlxmittimecc -d 'Time spent congested on each VL'
complete -c qpzero -n "__fish_qpzero_using_subcommand perfquery" -s c -l smplctl -d 'The settings of sampling'
complete -c qpzero -n "__fish_qpzero_using_subcommand perfquery" -s h -l help -d 'Print help'
complete -c qpzero -n "__fish_qpzero_using_subcommand perfquery" -s V -l version -d 'Print version'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibqueryerrors" -s s -l suppress -d 'Ignore these counters' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibqueryerrors" -l threshold-file -d 'Lines of Counter=highest [default: /etc/infiniband-diags/error_thresholds]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand ibqueryerrors" -s G -s S -l port-guid -d 'Only the node with this port GUID' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibqueryerrors" -s D -l Direct -d 'Only the node at this directed route' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibqueryerrors" -l load-cache -d 'Take the fabric from this file of `ibnetdiscover --cache`' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand ibqueryerrors" -s o -l outstanding_smps -d 'The most SMPs in flight during the scan' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibqueryerrors" -l node-name-map -d 'Lines of `GUID "name"` that replace node descriptions [default: /etc/rdma/ib-node-name-map]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand ibqueryerrors" -s C -l Ca -d 'The local adapter to use' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibqueryerrors" -s P -l Port -d 'The local port to use' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibqueryerrors" -s t -l timeout -d 'How long to wait for each try of a query [default: 1000]' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibqueryerrors" -s y -l m_key -d 'The M_Key to send; anything but a number asks for it' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibqueryerrors" -s Y -l pkey-idx -d 'The index of the P_Key for all but SMPs' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibqueryerrors" -l socket -d 'The socket of the service or the simulator [default: $QPZERO_SOCKET]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand ibqueryerrors" -s z -l config -d 'Read defaults from this file, after /etc/infiniband-diags/ibdiag.conf' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand ibqueryerrors" -s c -l suppress-common -d 'Ignore PortRcvSwitchRelayErrors'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibqueryerrors" -s r -l report-port -d 'Add each reported port\'s link'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibqueryerrors" -l data -d 'Add each reported port\'s traffic'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibqueryerrors" -l details -d 'Add the causes of discards and receive errors'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibqueryerrors" -l counters -d 'Print every port\'s traffic instead of errors'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibqueryerrors" -l switch -d 'Check switches'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibqueryerrors" -l ca -d 'Check channel adapters'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibqueryerrors" -l router -d 'Check routers'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibqueryerrors" -s k -l clear-errors -d 'Clear the error counters after reading them'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibqueryerrors" -s K -l clear-counts -d 'Clear the traffic counters after reading them'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibqueryerrors" -l skip-sl -d 'Use SL 0 instead of asking the subnet administrator'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibqueryerrors" -s R -l GNDN
complete -c qpzero -n "__fish_qpzero_using_subcommand ibqueryerrors" -s e -l errors -d 'Show each query that fails on standard error'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibqueryerrors" -l json -d 'Print one JSON object instead of the stock text'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibqueryerrors" -s v -l verbose -d 'Say more'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibqueryerrors" -s d -l debug -d 'Show each query and its answer on standard error'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibqueryerrors" -s h -l help -d 'Print help'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibqueryerrors" -s V -l version -d 'Print version'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibportstate" -s s -l sm_port -d 'The LID of the subnet administrator to ask' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibportstate" -s C -l Ca -d 'The local adapter to use' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibportstate" -s P -l Port -d 'The local port to use' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibportstate" -s t -l timeout -d 'How long to wait for each try of a query [default: 1000]' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibportstate" -s y -l m_key -d 'The M_Key to send; anything but a number asks for it' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibportstate" -s Y -l pkey-idx -d 'The index of the P_Key for all but SMPs' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibportstate" -l socket -d 'The socket of the service or the simulator [default: $QPZERO_SOCKET]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand ibportstate" -s z -l config -d 'Read defaults from this file, after /etc/infiniband-diags/ibdiag.conf' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand ibportstate" -s K -l show_keys -d 'Print the M_Key'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibportstate" -s D -l Direct -d 'The address is a directed route, such as 0,1,17'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibportstate" -s L -l Lid -d 'The address is a LID (the default)'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibportstate" -s G -l Guid -d 'The address is a port GUID, which the subnet administrator looks up'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibportstate" -s e -l errors -d 'Show each query that fails on standard error'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibportstate" -l json -d 'Print one JSON object instead of the stock text'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibportstate" -s v -l verbose -d 'Say more'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibportstate" -s d -l debug -d 'Show each query and its answer on standard error'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibportstate" -s h -l help -d 'Print help'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibportstate" -s V -l version -d 'Print version'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibping" -s c -l count -d 'Stop after this many pings' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibping" -s o -l oui -d 'The vendor id in the pings' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibping" -s s -l sm_port -d 'The LID of the subnet administrator to ask' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibping" -s C -l Ca -d 'The local adapter to use' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibping" -s P -l Port -d 'The local port to use' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibping" -s t -l timeout -d 'How long to wait for each try of a query [default: 1000]' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibping" -s y -l m_key -d 'The M_Key to send; anything but a number asks for it' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibping" -s Y -l pkey-idx -d 'The index of the P_Key for all but SMPs' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand ibping" -l socket -d 'The socket of the service or the simulator [default: $QPZERO_SOCKET]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand ibping" -s z -l config -d 'Read defaults from this file, after /etc/infiniband-diags/ibdiag.conf' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand ibping" -s f -l flood -d 'Ping as fast as the answers come, and print only the statistics'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibping" -s S -l Server -d 'Answer pings'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibping" -s L -l Lid -d 'The address is a LID (the default)'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibping" -s G -l Guid -d 'The address is a port GUID, which the subnet administrator looks up'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibping" -s e -l errors -d 'Show each query that fails on standard error'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibping" -l json -d 'Print one JSON object instead of the stock text'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibping" -s v -l verbose -d 'Say more'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibping" -s d -l debug -d 'Show each query and its answer on standard error'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibping" -s h -l help -d 'Print help'
complete -c qpzero -n "__fish_qpzero_using_subcommand ibping" -s V -l version -d 'Print version'
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -l src-to-dst -d 'Show the paths between two LIDs or node names' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -l sgid-to-dgid -d 'Show the paths between two GIDs' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -l smkey -d 'The SA_Key, which makes the query trusted; anything but a number asks for it' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -l slid -d 'Source LID (PR)' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -l dlid -d 'Destination LID (PR)' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -l sgid -d 'Source GID (PR)' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -l dgid -d 'Destination GID (PR)' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -s r -l reversible -d '1 for reversible paths only (PR)' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -s n -l numb_path -d 'The most paths between two ports (PR)' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -s Q -l qos_class -d 'QoS class (PR)' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -l service_id -d 'Service ID (PR)' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -l pkey -d 'P_Key; anything but a number asks for it' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -l sl -d 'Service level' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -s M -l mtu -d 'MTU code, with its selector in the top two bits' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -s R -l rate -d 'Rate code, with its selector in the top two bits' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -l pkt_lifetime -d 'Packet lifetime, with its selector in the top two bits' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -s T -l tclass -d 'Traffic class' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -s F -l flow_label -d 'Flow label' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -s H -l hop_limit -d 'Hop limit' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -l mlid -d 'Multicast LID (MCMR)' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -l mgid -d 'Multicast GID (MCMR)' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -l gid -d 'Port GID (MCMR)' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -s q -l qkey -d 'Q_Key; anything but a number asks for it (MCMR)' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -l scope -d 'Scope (MCMR)' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -s J -l join_state -d 'Join state (MCMR)' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -s X -l proxy_join -d 'Proxy join (MCMR)' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -l node-name-map -d 'Lines of `GUID "name"` that replace node descriptions [default: /etc/rdma/ib-node-name-map]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -s C -l Ca -d 'The local adapter to use' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -s P -l Port -d 'The local port to use' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -s t -l timeout -d 'How long to wait for each try of a query [default: 1000]' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -s y -l m_key -d 'The M_Key to send; anything but a number asks for it' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -s Y -l pkey-idx -d 'The index of the P_Key for all but SMPs' -r
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -l socket -d 'The socket of the service or the simulator [default: $QPZERO_SOCKET]' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -s z -l config -d 'Read defaults from this file, after /etc/infiniband-diags/ibdiag.conf' -r -F
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -s N -l N -d 'Show node records, all or those with the given name'
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -s L -l L -d 'Show the LIDs of the given name'
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -s l -l l -d 'Show the first LID of the given name'
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -s G -l G -d 'Show the port GUIDs of the given name'
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -s O -l O -d 'Show the name of the given LID'
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -s U -l U -d 'Show the name of the given port GUID'
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -s D -l list -d 'List the LIDs and names of the adapters'
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -s s -l s -d 'Show the ports that have IsSM or IsSMdisabled set'
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -s g -l g -d 'Show the multicast groups'
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -s m -l m -d 'Show the members of all multicast groups, or of the given MLID; they are hidden without --smkey'
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -s c -l c -d 'Show the SA\'s ClassPortInfo'
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -s p -l p -d 'Show path records'
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -s x -l x -d 'Show link records'
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -s S -l S -d 'Show service records'
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -s I -l I -d 'Show subscriptions'
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -s K -l show_keys -d 'Show security keys'
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -s e -l errors -d 'Show each query that fails on standard error'
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -l json -d 'Print one JSON object instead of the stock text'
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -s v -l verbose -d 'Say more'
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -s d -l debug -d 'Show each query and its answer on standard error'
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -s h -l help -d 'Print help'
complete -c qpzero -n "__fish_qpzero_using_subcommand saquery" -s V -l version -d 'Print version'
