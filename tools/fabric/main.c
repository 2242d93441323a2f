// SPDX-License-Identifier: GPL-2.0
/*
 * ipath-fabric: the cards, cables and switch of one lab, in one process. This file reads the
 * command line, builds the nodes and lays the cables. The process lives as long as its standard
 * input is open, so it cannot outlast whoever started it.
 */
#include <errno.h>
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "fabric.h"
#include "switch/switch.h"

static const char usage[] =
	"usage: ipath-fabric --dir RUN [--cards N] [--ports 1|2] [--switch] [--pcap FILE]\n"
	"                    [--silicon SPEC] [--timing patient|strict] NODE...\n"
	"       ipath-fabric --check-fault SPEC | --check-silicon SPEC\n"
	"NODE is pci, or none for a node without a card.\n";

struct options {
	const char *dir, *pcap;
	u64 cards, ports;
	bool has_switch;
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

static void parse_options(int argc, char **argv, struct options *options)
{
	static const struct option known[] = {
		{ "cards", required_argument, NULL, 'n' },
		{ "check-fault", required_argument, NULL, 'f' },
		{ "check-silicon", required_argument, NULL, 'I' },
		{ "dir", required_argument, NULL, 'd' },
		{ "help", no_argument, NULL, 'h' },
		{ "pcap", required_argument, NULL, 'c' },
		{ "ports", required_argument, NULL, 'p' },
		{ "silicon", required_argument, NULL, 'i' },
		{ "switch", no_argument, NULL, 's' },
		{ "timing", required_argument, NULL, 't' },
		{},
	};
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
			if (!parse_number(optarg, 1, MAX_CARDS, &options->cards))
				die("--cards must be from 1 to %d, not '%s'", MAX_CARDS, optarg);
			break;
		case 'p':
			if (!parse_number(optarg, 1, MAX_PORTS, &options->ports))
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
	if (!options->dir)
		die("--dir is missing; try --help");
	if (optind == argc || argc - optind > MAX_NODES)
		die("there must be 1 to %d nodes", MAX_NODES);
}

void node_listen(unsigned int node, const char *suffix, void (*accepted)(void *owner, int fd),
		 void *owner)
{
	char name[32];

	snprintf(name, sizeof(name), "node%u.%s", node, suffix);
	listen_on(name, accepted, owner);
}

static void build_node(struct fabric *fabric, const char *kind, const struct options *options)
{
	unsigned int node = fabric->node_count++;

	if (!strcmp(kind, "none"))
		return;
	if (strcmp(kind, "pci"))
		die("a node is pci or none, not '%s'", kind);
	for (unsigned int card = 0; card < options->cards; card++) {
		fabric->chips[node][card] = chip_new(node, card, options->ports);
		vfio_user_start(fabric->chips[node][card]);
	}
}

static void cable_to_switch(const struct fabric *fabric, const struct options *options)
{
	unsigned int count = fabric->node_count * options->cards * options->ports;
	struct ib_switch *sw;

	if (count > SWITCH_MAX_PORTS)
		die("the switch has %d ports, not %u", SWITCH_MAX_PORTS, count);
	sw = switch_new(count);
	for_each_chip(chip, fabric) {
		unsigned int first = (chip->node * options->cards + chip->card) * options->ports + 1;

		for_each_port(port, chip)
			link_lay_cable(&port->link, &sw->ports[first + port->index].link);
	}
}

/* Two cards port to port; one card from its first port to its last. */
static void cable_directly(const struct fabric *fabric, unsigned int ports)
{
	struct chip *cards[MAX_NODES * MAX_CARDS];
	unsigned int count = 0;

	for_each_chip(chip, fabric)
		cards[count++] = chip;
	if (count > 2)
		die("more than two cards need --switch");
	if (count == 1)
		link_lay_cable(&cards[0]->ports[0].link, &cards[0]->ports[ports - 1].link);
	for (unsigned int i = 0; count == 2 && i < ports; i++)
		link_lay_cable(&cards[0]->ports[i].link, &cards[1]->ports[i].link);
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
	struct options options = { .cards = 1, .ports = 1 };

	parse_options(argc, argv, &options);
	signal(SIGPIPE, SIG_IGN);
	raise_descriptor_limit();
	loop_init();
	if (options.pcap)
		capture_open(options.pcap);
	if (chdir(options.dir))
		die_errno("cannot enter %s", options.dir);

	while (optind < argc)
		build_node(&fabric, argv[optind++], &options);
	fabric.has_switch = options.has_switch;
	if (fabric.has_switch)
		cable_to_switch(&fabric, &options);
	else
		cable_directly(&fabric, options.ports);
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
