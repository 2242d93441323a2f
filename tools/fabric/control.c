// SPDX-License-Identifier: GPL-2.0
/*
 * The control sockets, through which the lab and programs in the guests read counters and cause
 * trouble. A command is one line; its answer ends with a line `ok` or `error: cause`.
 * Documentation/model.rst lists the commands.
 */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "control.h"
#include "switch/switch.h"

#define SPACES		" \t\r"
/* The longest packet in hexadecimal, with a space after each byte. */
#define MAX_LINE	(4 * PACKET_MAX)

struct client {
	struct stream stream;
	unsigned int node; /* the default target */
	bool overlong; /* within a line that has passed MAX_LINE */
};

static struct fabric *fabric;

char *next_word(struct request *request)
{
	char *word = request->rest + strspn(request->rest, SPACES);

	request->rest = word + strcspn(word, SPACES);
	if (*request->rest)
		*request->rest++ = '\0';
	return *word ? word : NULL;
}

bool at_end(struct request *request)
{
	const char *word = next_word(request);

	return !word || refuse(&request->cause, "unexpected '%.40s'", word);
}

int find_word(const char *word, const char *const *choices, int count)
{
	for (int i = 0; word && i < count; i++)
		if (!strcasecmp(word, choices[i]))
			return i;
	return -1;
}

/* Parses a last word that is one of two. */
static bool either(struct request *request, const char *yes, const char *no, bool *value)
{
	int choice = find_word(next_word(request), (const char *[]){ no, yes }, 2);

	if (choice < 0)
		return refuse(&request->cause, "expected %s or %s", yes, no);
	if (!at_end(request))
		return false;
	*value = choice;
	return true;
}

static bool do_counters(struct request *request)
{
	static const char *const fault_counters[FAULTS] = {
		"dropped", "duplicated", "reordered", "corrupted", "delayed",
	};
	static const struct chip_stats no_card;
	const struct chip_stats *stats = request->chip ? &request->chip->stats : &no_card;
	u64 hits_pending = 0;

	if (!at_end(request))
		return false;
#define SHOW(name) stream_printf(request->answer, #name " %llu\n", stats->name)
	SHOW(register_reads);
	SHOW(register_writes);
	SHOW(interrupts);
	SHOW(packets_sent);
	SHOW(packets_received);
	SHOW(pio_packets);
	SHOW(pio_bytes);
	SHOW(sdma_packets);
	SHOW(sdma_bytes);
	SHOW(rate_delay);
	SHOW(header_overflows);
	SHOW(eager_overflows);
	SHOW(machine_faults);
#undef SHOW
	for (int i = 0; i < FAULTS; i++)
		stream_printf(request->answer, "faults_%s %llu\n", fault_counters[i],
			      fault_totals[i]);
	for_each_chip(chip, fabric)
		for_each_port(port, chip)
			hits_pending += injector_hits_pending(&port->injector);
	stream_printf(request->answer, "hits_pending %llu\n", hits_pending);
	return true;
}

static bool needs_card(struct request *request)
{
	return request->chip || refuse(&request->cause, "node%u has no card", request->node);
}

/* Takes what follows the @ of a target, or NULL for the default. */
static bool choose_target(struct request *request, char *target)
{
	char *colon = target ? strchr(target, ':') : NULL;
	u64 node = request->node, port = 1, ports;

	request->has_target = target;
	request->has_port = colon;
	if (colon)
		*colon = '\0';
	if (target && target != colon && !parse_number(target, 0, fabric->node_count - 1, &node))
		return refuse(&request->cause, "there is no node '%.20s'", target);
	request->node = node;
	request->chip = fabric->chips[node][0];
	if (!request->chip)
		return !colon || needs_card(request);

	/* A node's ports are numbered through all its cards. */
	ports = request->chip->port_count;
	if (colon && (!parse_number(colon + 1, 1, MAX_CARDS * ports, &port) ||
		      !fabric->chips[node][(port - 1) / ports]))
		return refuse(&request->cause, "node%llu has no port '%.20s'", node, colon + 1);
	request->chip = fabric->chips[node][(port - 1) / ports];
	request->port = &request->chip->ports[(port - 1) % ports];
	return true;
}

static bool is_targeted(const struct request *request, const struct port *port)
{
	if (request->has_port)
		return port == request->port;
	return !request->has_target || port->chip->node == request->node;
}

static bool do_fault(struct request *request)
{
	struct fault_spec spec;

	if ((request->has_target && !needs_card(request)) ||
	    !fault_parse(request->rest, &spec, &request->cause))
		return false;
	for_each_chip(chip, fabric)
		for_each_port(port, chip)
			if (is_targeted(request, port))
				injector_configure(&port->injector, &spec);
	return true;
}

static bool do_hit(struct request *request)
{
	const char *word = next_word(request);
	int fault = find_word(word, fault_names, FAULTS);
	struct cause *cause = &request->cause;
	struct hit hit = { .count = 1 };
	u64 number;

	if (word && !strcasecmp(word, "off")) {
		if (!at_end(request))
			return false;
		for_each_chip(chip, fabric)
			for_each_port(port, chip)
				if (chip->node == request->node)
					port->injector.hit_count = 0;
		return true;
	}
	if (fault < 0)
		return refuse(cause, "expected drop, duplicate, reorder, corrupt, delay or off");
	hit.fault = fault;

	word = next_word(request);
	if (word && !strcasecmp(word, "any"))
		hit.opcode = ANY_OPCODE;
	else if (parse_number(word, 0, 255, &number))
		hit.opcode = number;
	else
		return refuse(cause, "the opcode must be a number from 0 to 255, or any");

	if (!parse_number(next_word(request), 1, UINT32_MAX, &number))
		return refuse(cause, "NTH must be a number from 1 to %u", UINT32_MAX);
	hit.skip = number - 1;
	word = next_word(request);
	if (word && !parse_number(word, 1, UINT32_MAX, &hit.count))
		return refuse(cause, "COUNT must be a number from 1 to %u", UINT32_MAX);
	if (!at_end(request))
		return false;
	return injector_add_hit(&request->port->injector, &hit) ||
	       refuse(cause, "the port already has %d hits pending", MAX_HITS);
}

static bool move_cable(struct request *request)
{
	struct request far = { .node = request->node };
	char *target = next_word(request);

	if (!target || target[0] != '@')
		return refuse(&request->cause, "expected a port, as @N:P");
	if (!choose_target(&far, target + 1) || !needs_card(&far)) {
		request->cause = far.cause;
		return false;
	}
	if (far.port == request->port)
		return refuse(&request->cause, "a cable needs two ports");
	if (!at_end(request))
		return false;
	link_lay_cable(&request->port->link, &far.port->link);
	return true;
}

static bool do_cable(struct request *request)
{
	enum { PLUG, PULL, TO };
	int choice = find_word(next_word(request), (const char *[]){ "plug", "pull", "to" }, 3);
	struct link *link = &request->port->link;

	if (choice < 0)
		return refuse(&request->cause, "expected pull or plug, or to and a port");
	if (choice == TO)
		return move_cable(request);
	if (!at_end(request))
		return false;
	link->pulled = choice == PULL;
	/* It is one cable, whichever end is named. */
	if (link->cable)
		link->cable->pulled = link->pulled;
	link_update(link);
	return true;
}

static bool do_credits(struct request *request)
{
	return either(request, "hold", "release", &request->port->link.starved);
}

static bool do_rate(struct request *request)
{
	const char *word = next_word(request);
	u64 rate = NO_RATE_LIMIT;

	if (!word || (strcasecmp(word, "off") && !parse_number(word, 0, UINT32_MAX, &rate)))
		return refuse(&request->cause, "expected off, or bytes a second from 0 to %u",
			      UINT32_MAX);
	if (!at_end(request))
		return false;
	link_limit_rate(&request->port->link, rate);
	return true;
}

static bool do_queue(struct request *request)
{
	const struct queue_stats *stats;
	struct switch_port *out;
	bool reset = false;

	if (!fabric->has_switch)
		return refuse(&request->cause, "there is no switch");
	out = switch_port_of(request->port->link.cable);
	if (!out)
		return refuse(&request->cause, "the port is not cabled to the switch");
	if (!either(request, "reset", "show", &reset))
		return false;
	if (reset) {
		out->stats = (struct queue_stats){ .peak = out->queued };
		return true;
	}
	stats = &out->stats;
	stream_printf(request->answer, "packets %llu\nmarked %llu\n", stats->packets,
		      stats->marked);
	stream_printf(request->answer, "bytes %u\nmean_bytes %llu\npeak_bytes %u\n", out->queued,
		      stats->packets ? stats->found / stats->packets : 0, stats->peak);
	return true;
}

static bool do_buffers(struct request *request)
{
	bool hold = false;

	if (!either(request, "hold", "release", &hold))
		return false;
	pio_hold(request->chip, hold);
	return true;
}

static bool do_machine(struct request *request)
{
	int fault = find_word(next_word(request), machine_fault_names, MACHINE_FAULTS);

	if (fault < 0)
		return refuse(&request->cause, "expected header-overflow, eager-overflow, "
			      "sdma-halt, pio-parity, freeze, lost-interrupt, memory-error, "
			      "vanish or return");
	if (!at_end(request))
		return false;
	if (request->chip->vanished && fault != MACHINE_RETURN)
		return refuse(&request->cause, "the card of node%u has vanished", request->node);
	machine_cause(request->port, fault);
	return true;
}

static bool do_silicon(struct request *request)
{
	char *spec = strdupa(request->rest);

	if (find_word(next_word(request), (const char *[]){ "show" }, 1) < 0)
		return silicon_choose(spec, &request->cause);
	if (!at_end(request))
		return false;
	for (int answer = 0; answer < ANSWERS; answer++)
		if (silicon_has(answer))
			stream_printf(request->answer, "%s\n", silicon_name(answer));
	return true;
}

static bool do_timing(struct request *request)
{
	return either(request, "strict", "patient", &strict_timing);
}

static bool parse_packet(struct request *request, struct packet *packet)
{
	u32 digits = 0;

	for (const char *text = request->rest; *text; text++) {
		int digit = tolower((u8)*text);
		u8 *byte = &packet->data[digits / 2];

		if (strchr(SPACES, digit))
			continue;
		if (!isxdigit(digit))
			return refuse(&request->cause, "the packet must be in hexadecimal");
		if (++digits > 2 * PACKET_MAX)
			return refuse(&request->cause, "a packet has at most %d bytes", PACKET_MAX);
		*byte = *byte << 4 | (isdigit(digit) ? digit - '0' : digit - 'a' + 10);
	}
	if (digits % 8 || digits < 2 * LRH_SIZE)
		return refuse(&request->cause, "a packet is whole dwords, and at least an LRH");
	packet->length = digits / 2;
	return true;
}

static bool do_send(struct request *request)
{
	struct link *link = &request->port->link;
	struct packet *packet = packet_new();

	if (!parse_packet(request, packet) ||
	    (!link->partner && !refuse(&request->cause, "the link is down"))) {
		packet_free(packet);
		return false;
	}
	capture_packet(packet);
	link_transmit(link, packet);
	return true;
}

static void show_trace(struct stream *answer, const struct trace *trace)
{
	for (u32 i = 0; i < trace->count; i++) {
		const struct trace_entry *entry = &trace->entries[i];
		char hex[2 * TRACE_BYTES + 1], *end = hex;

		for (u32 byte = 0; byte < MIN(entry->length, TRACE_BYTES); byte++) {
			*end++ = "0123456789abcdef"[entry->data[byte] >> 4];
			*end++ = "0123456789abcdef"[entry->data[byte] & 0xf];
		}
		*end = '\0';
		stream_printf(answer, "port=%u hex=%s length=%u time_us=%llu\n", entry->port, hex,
			      entry->length, entry->time / USEC);
	}
}

static bool do_trace(struct request *request)
{
	enum { ON, OFF, SHOW };
	int choice = find_word(next_word(request), (const char *[]){ "on", "off", "show" }, 3);
	struct trace *trace = &request->chip->trace;

	if (choice < 0)
		return refuse(&request->cause, "expected on, off or show");
	if (!at_end(request))
		return false;
	if (choice == SHOW)
		show_trace(request->answer, trace);
	else
		trace->on = choice == ON;
	if (choice != OFF)
		trace->count = 0;
	return true;
}

static bool do_restore(struct request *request)
{
	if (!at_end(request))
		return false;
	for_each_chip(chip, fabric) {
		chip->trace.on = false;
		pio_hold(chip, false);
		memset(chip->pending_faults, 0, sizeof(chip->pending_faults));
		for_each_port(port, chip) {
			port->injector.hit_count = 0;
			injector_configure(&port->injector, NULL);
			port->link.starved = false;
			port_link_disturb(port, TRAINING_STEADY);
			link_limit_rate(&port->link, NO_RATE_LIMIT);
		}
	}
	return true;
}

static const struct command {
	const char *name;
	bool (*run)(struct request *request);
	bool needs_card;
} commands[] = {
	{ "board", do_board, true },
	{ "buffers", do_buffers, true },
	{ "cable", do_cable, true },
	{ "counters", do_counters, false },
	{ "credits", do_credits, true },
	{ "fault", do_fault, false },
	{ "hit", do_hit, true },
	{ "journal", do_journal, true },
	{ "machine", do_machine, true },
	{ "module", do_module, true },
	{ "queue", do_queue, true },
	{ "rate", do_rate, true },
	{ "registers", do_registers, true },
	{ "restore", do_restore, false },
	{ "send", do_send, true },
	{ "silicon", do_silicon, false },
	{ "timing", do_timing, false },
	{ "trace", do_trace, true },
	{ "training", do_training, true },
};

static bool execute(struct request *request)
{
	char *word = next_word(request), *target = NULL;

	if (word && word[0] == '@') {
		target = word + 1;
		word = next_word(request);
	}
	if (!choose_target(request, target))
		return false;
	if (!word)
		return refuse(&request->cause, "no command");

	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		if (!strcasecmp(word, commands[i].name))
			return (!commands[i].needs_card || needs_card(request)) &&
			       commands[i].run(request);
	return refuse(&request->cause, "unknown command '%.40s'", word);
}

static size_t received(struct stream *stream, u8 *data, size_t length)
{
	struct client *client = container_of(stream, struct client, stream);
	struct request request = { .answer = stream, .rest = (char *)data, .node = client->node };
	u8 *end = memchr(data, '\n', length);
	bool done;

	if (!end) {
		client->overlong |= length > MAX_LINE;
		return client->overlong ? length : 0;
	}
	*end = '\0';

	/* The command follows all that its sender has done, and takes effect before the answer. */
	loop_settle();
	if (client->overlong || end - data > MAX_LINE)
		done = refuse(&request.cause, "the line is longer than %d bytes", MAX_LINE);
	else if (data + strlen(request.rest) != end)
		done = refuse(&request.cause, "the line holds a NUL byte");
	else
		done = execute(&request);
	loop_settle();
	capture_flush();

	if (done)
		stream_printf(stream, "ok\n");
	else
		stream_printf(stream, "error: %s\n", request.cause.text);
	client->overlong = false;
	return end + 1 - data;
}

static void closed(struct stream *stream)
{
	free(container_of(stream, struct client, stream));
}

/* A socket's owner is its default node's place in the fabric. */
static void accepted(void *owner, int fd)
{
	struct client *client = zalloc(sizeof(*client));

	client->node = (typeof(&fabric->chips[0]))owner - fabric->chips;
	client->stream.lockstep = true;
	client->stream.received = received;
	client->stream.closed = closed;
	stream_open(&client->stream, fd);
}

void control_start(struct fabric *the_fabric)
{
	fabric = the_fabric;
	listen_on("control", accepted, &fabric->chips[0]);
	for (unsigned int node = 0; node < fabric->node_count; node++)
		node_listen(node, "control", accepted, &fabric->chips[node]);
}
