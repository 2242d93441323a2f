// SPDX-License-Identifier: GPL-2.0
/*
 * ipath-fabric: the cards, cables and switches of one lab, in one process. This file reads the
 * command line and starts the parts. The process lives as long as its standard input is open, so
 * it cannot outlast whoever started it.
 */
#include <errno.h>
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "fabric.h"

static const char usage[] =
	"usage: ipath-fabric --dir RUN [--cards N] [--ports 1|2] [--switch | --topology FILE]\n"
	"                    [--pcap FILE] [--silicon SPEC] [--timing patient|strict] NODE...\n"
	"       ipath-fabric --check-fault SPEC | --check-silicon SPEC\n"
	"       ipath-fabric --check-topology FILE [--cards N] [--ports 1|2] [NODE...]\n"
	"NODE is pci, or none for a node without a card.\n";

struct options {
	const char *dir, *pcap, *topology;
	struct guests guests;
	bool has_switch, only_check;
};

static _Noreturn void check_fault(const char *text)
{
	struct fault_spec spec;
	struct cause cause;

	if (fault_parse(text, &spec, &cause))
		exit(0);
	fprintf(stderr, "%s\n", cause.text);
	exit(2);
}

static void choose_silicon(const char *text)
{
	struct cause cause;

	if (!silicon_choose(text, &cause))
		die("%s", cause.text);
}

static void add_guest(struct guests *guests, const char *kind)
{
	if (strcmp(kind, "pci") && strcmp(kind, "none"))
		die("a node is pci or none, not '%s'", kind);
	guests->has_cards[guests->count++] = !strcmp(kind, "pci");
}

static void parse_options(int argc, char **argv, struct options *options)
{
	static const struct option known[] = {
		{ "cards", required_argument, NULL, 'n' },
		{ "check-fault", required_argument, NULL, 'f' },
		{ "check-silicon", required_argument, NULL, 'I' },
		{ "check-topology", required_argument, NULL, 'O' },
		{ "dir", required_argument, NULL, 'd' },
		{ "help", no_argument, NULL, 'h' },
		{ "pcap", required_argument, NULL, 'c' },
		{ "ports", required_argument, NULL, 'p' },
		{ "silicon", required_argument, NULL, 'i' },
		{ "switch", no_argument, NULL, 's' },
		{ "timing", required_argument, NULL, 't' },
		{ "topology", required_argument, NULL, 'o' },
		{},
	};
	u64 cards = 1, ports = 1;
	int option;

	while ((option = getopt_long(argc, argv, "", known, NULL)) != -1) {
		switch (option) {
		case 'f':
			check_fault(optarg);
		case 'I':
			choose_silicon(optarg);
			exit(0);
		case 'i':
			choose_silicon(optarg);
			break;
		case 'd':
			options->dir = optarg;
			break;
		case 'h':
			fputs(usage, stdout);
			exit(0);
		case 'c':
			options->pcap = optarg;
			break;
		case 'n':
			if (!parse_number(optarg, 1, MAX_CARDS, &cards))
				die("--cards must be from 1 to %d, not '%s'", MAX_CARDS, optarg);
			break;
		case 'O':
		case 'o':
			options->only_check |= option == 'O';
			options->topology = optarg;
			break;
		case 'p':
			if (!parse_number(optarg, 1, MAX_PORTS, &ports))
				die("--ports must be 1 or 2, not '%s'", optarg);
			break;
		case 's':
			options->has_switch = true;
			break;
		case 't':
			strict_timing = !strcmp(optarg, "strict");
			if (!strict_timing && strcmp(optarg, "patient"))
				die("--timing must be patient or strict, not '%s'", optarg);
			break;
		default:
			exit(2);
		}
	}
	if (!options->dir && !options->only_check)
		die("--dir is missing; try --help");
	if (options->has_switch && options->topology)
		die("--topology brings its own switches, so it cannot go with --switch");
	if ((optind == argc && !options->only_check) || argc - optind > MAX_NODES)
		die("there must be 1 to %d nodes", MAX_NODES);
	options->guests = (struct guests){ .cards = cards, .ports = ports };
	while (optind < argc)
		add_guest(&options->guests, argv[optind++]);
}

void node_listen(unsigned int node, const char *suffix, void (*accepted)(void *owner, int fd),
		 void *owner)
{
	char name[32];

	snprintf(name, sizeof(name), "node%u.%s", node, suffix);
	listen_on(name, accepted, owner);
}

static void print_size(const struct topology *topology)
{
	unsigned int nodes[NODE_TYPES] = {}, ends = 0;

	for_each_topology_node(node, topology) {
		nodes[node->type]++;
		for_each_topology_port(port, node)
			ends += !!port->far;
	}
	printf("switches %u\nadapters %u\nrouters %u\nports %u\ncables %u\n", nodes[NODE_SWITCH],
	       nodes[NODE_ADAPTER], nodes[NODE_ROUTER], topology->port_count, ends / 2);
}

static void stdin_ready(struct watch *watch)
{
	char ignored[256];
	ssize_t length = read(watch->fd, ignored, sizeof(ignored));

	if (!length || (length < 0 && errno != EAGAIN && errno != EINTR))
		loop_stop();
}

/* Each card takes up to forty descriptors. */
static void raise_descriptor_limit(void)
{
	struct rlimit limit;

	if (!getrlimit(RLIMIT_NOFILE, &limit)) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(RLIMIT_NOFILE, &limit);
	}
}

int main(int argc, char **argv)
{
	static struct watch lifeline = { STDIN_FILENO, stdin_ready };
	static struct fabric fabric;
	struct options options = {};

	parse_options(argc, argv, &options);
	if (options.topology) {
		topology_read(&fabric.topology, options.topology);
		seat_guests(&fabric.topology, options.topology, &options.guests);
	}
	if (options.only_check) {
		print_size(&fabric.topology);
		return 0;
	}
	signal(SIGPIPE, SIG_IGN);
	raise_descriptor_limit();
	loop_init();
	if (options.pcap)
		capture_open(options.pcap);
	if (chdir(options.dir))
		die_errno("cannot enter %s", options.dir);

	fabric.node_count = options.guests.count;
	if (options.topology)
		cable_by_topology(&fabric, &options.guests);
	else if (options.has_switch)
		cable_to_switch(&fabric, &options.guests);
	else
		cable_directly(&fabric, &options.guests);
	ethernet_start(fabric.node_count);
	control_start(&fabric);

	puts("ready");
	fflush(stdout);
	/* A file or /dev/null cannot be watched, and is as good as closed. */
	if (loop_watch(&lifeline, EPOLLIN))
		loop_run();
	capture_flush();
	return 0;
}
