// SPDX-License-Identifier: GPL-2.0
/*
 * The control sockets, through which the lab and programs in the guests read counters and cause
 * trouble. A command is one line; its answer ends with a line `ok` or `error: cause`.
 * Documentation/model.rst and topology.rst list the commands.
 */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "control.h"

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
bool either(struct request *request, const char *yes, const char *no, bool *value)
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
			port_link_disturb(port, TRAINING_STEADY);
			restore_link(&port->link);
		}
	}
	for_each_topology_node(node, &fabric->topology)
		for_each_topology_port(port, node)
			if (node->device)
				restore_link(port->link);
	return true;
}

static bool do_help(struct request *request);

static const struct command {
	const char *name;
	bool (*run)(struct request *request);
	bool (*accepts_target)(struct request *request); /* NULL if any will do */
	const char *arguments, *purpose;
} commands[] = {
	{ "board", do_board, needs_card, "revision NUMBER|vectors COUNT|eeprom HEX|bad-lane|mend",
	  "Change the card for its next probe." },
	{ "buffers", do_buffers, needs_card, "hold|release",
	  "Keep the card's PIO buffers busy after they have sent." },
	{ "cable", do_cable, needs_port, "pull|plug|show|to @TARGET",
	  "Pull or plug the port's cable, say how it is, or lay one to another port." },
	{ "counters", do_counters, needs_node, "",
	  "Print the counters of the card, and of the fabric's faults." },
	{ "credits", do_credits, needs_port, "hold|release",
	  "Give the port no credits, so that its data packets wait." },
	{ "errors", do_errors, needs_port, "COUNTER=VALUE...",
	  "Set the port's error counters, named as by perfquery: SymbolErrorCounter=7." },
	{ "fault", do_fault, needs_node, "KEY=VALUE,...|off",
	  "Random faults: drop, duplicate, reorder, corrupt, delay; delay_us, seed, management." },
	{ "help", do_help, NULL, "[COMMAND]",
	  "List the commands, or show one." },
	{ "hit", do_hit, needs_card,
	  "drop|duplicate|reorder|corrupt|delay OPCODE|any NTH [COUNT] | off",
	  "Strike the NTH packet with that opcode that the port sends from now on." },
	{ "journal", do_journal, needs_card, "",
	  "Print and clear the card's steps of bring-up." },
	{ "machine", do_machine, needs_card, "FAULT",
	  "Cause a fault in the card, such as freeze or sdma-halt. Without one, names them all." },
	{ "module", do_module, needs_card, "remove|silent|flat HEX|paged HEX",
	  "Empty the port's QSFP cage, or put another module into it." },
	{ "power", do_power, NULL, "off|on",
	  "Fail a switch or an adapter without a guest, or start it afresh." },
	{ "queue", do_queue, needs_port, "show|reset",
	  "Print or reset the counters of the switch's queue towards the port." },
	{ "rate", do_rate, needs_port, "BYTES|off",
	  "Limit the bytes of data that the port receives in a second." },
	{ "registers", do_registers, needs_card, "",
	  "Print the card's registers that are not 0." },
	{ "restore", do_restore, NULL, "",
	  "End faults, hits, traces, holds and rate limits everywhere." },
	{ "send", do_send, needs_card, "HEX",
	  "Put a packet on the port's wire, from the LRH to the padded payload." },
	{ "silicon", do_silicon, NULL, "SPEC|show",
	  "Choose among the family of chips, or print the choice." },
	{ "timing", do_timing, NULL, "patient|strict",
	  "Have the model wait for a stalled guest, or for nobody." },
	{ "trace", do_trace, needs_card, "on|off|show",
	  "Record the packets that the card sends, or print them." },
	{ "training", do_training, needs_card, "recover|chase|steady",
	  "Disturb the training of the port's link, or stop doing so." },
};

static const struct command *find_command(struct request *request, const char *word)
{
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		if (!strcasecmp(word, commands[i].name))
			return &commands[i];
	refuse(&request->cause, "unknown command '%.40s'; try help", word);
	return NULL;
}

static void explain(struct stream *answer, const struct command *command)
{
	stream_printf(answer, "%s%s%s\n    %s\n", command->name, *command->arguments ? " " : "",
		      command->arguments, command->purpose);
}

static bool do_help(struct request *request)
{
	const char *word = next_word(request);

	if (word) {
		const struct command *command = find_command(request, word);

		if (!command || !at_end(request))
			return false;
		explain(request->answer, command);
		return true;
	}
	stream_printf(request->answer,
		      "Usage: ipath-ctl [@TARGET] COMMAND\n"
		      "A TARGET is NODE, NODE:PORT or :PORT; the default is port 1 of this node.\n"
		      "A NODE is a guest's number, or the name, description or GUID of a switch\n"
		      "or an adapter. The lab's own switch is named switch.\n\n");
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		explain(request->answer, &commands[i]);
	return true;
}

static bool execute(struct request *request)
{
	const struct command *command;
	const char *word;

	if (!take_target(request))
		return false;
	word = next_word(request);
	if (!word)
		return refuse(&request->cause, "no command; try help");
	command = find_command(request, word);
	return command && (!command->accepts_target || command->accepts_target(request)) &&
	       command->run(request);
}

static size_t received(struct stream *stream, u8 *data, size_t length)
{
	struct client *client = container_of(stream, struct client, stream);
	struct request request = {
		.fabric = fabric, .answer = stream, .rest = (char *)data, .node = client->node,
	};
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
