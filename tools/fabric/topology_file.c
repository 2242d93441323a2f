// SPDX-License-Identifier: GPL-2.0
/*
 * The parser of topology files, as ibnetdiscover prints them and ibsim reads them. A node is a
 * header line and a line for each cabled port, and settings before the header apply to it:
 *
 *	caguid=0x8f10403960558
 *	Ca	2 "H-0008f10403960558"		# "host1 HCA-1"
 *	[1](8f10403960559)	"S-005442ba00003080"[12]	# lid 10 lmc 0 "leaf" lid 6 4xQDR
 */
#include <errno.h>
#include <libgen.h>
#include <stdlib.h>

#include "topology_text.h"

#define MAX_DEPTH	8
#define MAX_FILES	4096

struct parser {
	struct topology *topology;
	struct topology_node *node; /* whose ports are being listed */
	u64 bytes;
	unsigned int depth, files;
	/* For the next node of each type */
	struct guids {
		u64 base, next, port;
		struct place place; /* where `next` was stated, until a node takes it */
	} guids[NODE_TYPES];
	/* For the next node */
	u64 system_guid;
	u32 vendor_id;
	/* For all further nodes */
	u16 device_id;
	struct link_rate rate;
	char *module;
};

struct type_word {
	const char *word;
	enum node_type type;
};

static const struct type_word headers[] = {
	{ "Switch", NODE_SWITCH }, { "Ca", NODE_ADAPTER }, { "Hca", NODE_ADAPTER },
	{ "Rt", NODE_ROUTER }, {},
};

static const struct type_word guid_settings[] = {
	{ "switchguid", NODE_SWITCH }, { "switchguids", NODE_SWITCH },
	{ "caguid", NODE_ADAPTER }, { "hcaguid", NODE_ADAPTER }, { "hcaguids", NODE_ADAPTER },
	{ "rtguid", NODE_ROUTER }, {},
};

static void parse_file(struct parser *parser, struct text *text);

static enum node_type take_type(struct text *text, const struct type_word *choice)
{
	while (choice->word && !text_take_word(text, choice->word))
		choice++;
	return choice->type;
}

static bool take_any(struct text *text, const char *const *words)
{
	while (*words && !text_take_word(text, *words))
		words++;
	return *words;
}

/* Within a module, its own nodes are MODULE#NAME and its aliases MODULE@NAME. */
static char *full_name(const struct parser *parser, const char *name)
{
	const char *module = parser->module ?: "";

	if (name[0] == '@')
		return format_string("%s%s", module, name);
	if (!*module || strpbrk(name, "#@"))
		return format_string("%s", name);
	return format_string("%s#%s", module, name);
}

/* ibnetdiscover names a node by a letter and its GUID. Returns 0 for any other name. */
static u64 guid_in_name(const char *name)
{
	if (strlen(name) != 18 || !strchr("SHR", name[0]) || name[1] != '-' ||
	    strspn(name + 2, "0123456789abcdefABCDEF") != 16)
		return 0;
	return strtoull(name + 2, NULL, 16);
}

/* Nodes for which no GUID is stated count on from the last one, as in ibsim. */
static void give_guids(struct parser *parser, struct topology_node *node)
{
	struct guids *guids = &parser->guids[node->type];

	if (!guids->place.line) {
		guids->next = guid_in_name(node->name) ?: guids->next;
		guids->place = node->place;
	}
	topology_set_guid(parser->topology, node, guids->place, guids->next);
	node->system_guid = parser->system_guid ?: node->guid;
	node->ports[0].place = guids->place;
	if (guids->port && node->type == NODE_SWITCH) {
		node->ports[0].guid = guids->port;
		node->ports[0].states_guid = true;
	}
	*guids = (struct guids){
		.base = guids->base,
		.next = guids->next + 1 + (node->type == NODE_SWITCH ? 0 : node->port_count),
	};
}

/* The next words in a comment. A LID that no port can have is as good as none. */
static void take_lid(struct text *text, struct topology_port *port)
{
	u64 lid;

	if (text_take_word(text, "lid") && text_take_decimal(text, &lid) && lid < LID_MULTICAST)
		port->lid = lid;
}

static void describe(struct topology_node *node, const char *start, size_t length)
{
	if (length > DESCRIPTION_SIZE) {
		/* Cut between two characters of UTF-8. */
		for (length = DESCRIPTION_SIZE; length && (start[length] & 0xc0) == 0x80; length--)
			;
	}
	memcpy(node->description, start, length);
	node->description[length] = '\0';
}

static bool ends_description(struct text *text, char *at)
{
	static const char *const words[] = { "base port", "enhanced port", "lid", "(scp)", NULL };

	text->rest = at;
	return !text_peek(text) || *text->rest == '#' || take_any(text, words);
}

/*
 * A description may itself hold quotes. Early versions of ibnetdiscover put none around it, but
 * after a name that a person has chosen, a comment without quotes is only a comment.
 */
static void take_description(struct text *text, struct topology_node *node)
{
	bool quoted = text_take(text, '"');
	char *start = text->rest, *end = start;

	if (quoted) {
		while ((end = strchr(end, '"')) && !ends_description(text, end + 1))
			end++;
		end = end ?: strchrnul(start, '"');
	} else if (guid_in_name(node->name)) {
		while (*end && !(strchr(" \t", *end) && ends_description(text, end)))
			end++;
	}
	if (end > start)
		describe(node, start, end - start);
	text->rest = end + (*end == '"');
}

static void parse_header(struct parser *parser, struct text *text, enum node_type type)
{
	unsigned int port_count = text_number(text, "the number of ports", 1, TOPOLOGY_NODE_PORTS);
	const char *name = text_quoted(text, "the node's name");
	struct topology_node *node;

	if (!*name)
		die_at(text->place, "the node's name is empty");
	text_expect_end(text);
	node = topology_add(parser->topology, text->place, type, full_name(parser, name),
			    port_count);
	give_guids(parser, node);
	node->vendor_id = parser->vendor_id;
	node->device_id = parser->device_id;
	describe(node, node->name, strlen(node->name));
	take_description(text, node);
	node->enhanced_port0 = text_take_word(text, "enhanced");
	text_take_word(text, "base");
	if (text_take_word(text, "port") && text_take(text, '0'))
		take_lid(text, &node->ports[0]);

	parser->node = node;
	parser->system_guid = 0;
	parser->vendor_id = 0;
}

/* "N]", and then perhaps "[ext N]", the label that the port has on its chassis. */
static unsigned int parse_port_number(struct text *text)
{
	unsigned int number = text_number(text, "the port's number", 1, TOPOLOGY_NODE_PORTS);

	text_expect(text, ']');
	if (text_take(text, '[')) {
		if (!text_take_word(text, "ext"))
			text_unexpected(text, "ext");
		text_number(text, "the port's label", 0, UINT32_MAX);
		text_expect(text, ']');
	}
	return number;
}

static void parse_port(struct parser *parser, struct text *text, bool has_alias)
{
	struct topology_node *node = parser->node;
	unsigned int number = parse_port_number(text);
	struct topology_port *port;
	char *settings;
	u64 guid;

	if (!node)
		die_at(text->place, "a port must follow a line with Switch, Ca, Hca or Rt");
	if (number > node->port_count)
		die_at(text->place, "\"%s\" has no port %u; %s gives it %u", node->name, number,
		       place_seen_from(node->place, text->place), node->port_count);
	port = &node->ports[number];
	if (port->place.line)
		die_at(text->place, "port %u of \"%s\" is listed twice, first on %s", number,
		       node->name, place_seen_from(port->place, text->place));
	port->place = text->place;

	guid = text_guid(text);
	if (guid && node->type != NODE_SWITCH) {
		port->guid = guid;
		port->states_guid = true;
	}
	port->has_alias = has_alias;
	if (has_alias) {
		topology_add_name(parser->topology, text->place,
				  format_string("%s@%s", parser->module ?: "",
						text_quoted(text, "the alias")), port);
	} else {
		port->far_name = full_name(parser, text_quoted(text, "the far node's name"));
		port->far_number = text_take(text, '[') ? parse_port_number(text) : 1;
		port->far_guid = text_guid(text);
	}

	port->rate = parser->rate;
	settings = text->rest;
	while (rate_take_setting(text, &port->rate))
		;
	text_expect_end(text);
	if (node->type != NODE_SWITCH) {
		char *comment = text->rest;

		take_lid(text, port);
		text->rest = comment;
	}
	rate_from_comment(text, &port->rate);

	/* The line's own settings outweigh its comment. */
	text->rest = settings;
	while (rate_take_setting(text, &port->rate))
		;
}

static void parse_guid_setting(struct text *text, struct guids *guids)
{
	if (text_take(text, '+')) {
		guids->next = guids->base + text_number(text, "an offset", 0, ~0ULL);
	} else {
		text_expect(text, '=');
		guids->base = text_number(text, "a GUID of up to 64 bits", 0, ~0ULL);
		guids->next = guids->base;
	}
	guids->port = text_guid(text);
	guids->place = text->place;
}

static u64 parse_value(struct text *text, const char *what, u64 max)
{
	text_expect(text, '=');
	return text_number(text, what, 0, max);
}

/* A relative name starts from the folder of the file that holds it. */
static void parse_include(struct parser *parser, struct text *text)
{
	const char *name = text_quoted(text, "the file's name");
	char *path = name[0] == '/' ? format_string("%s", name) :
		     format_string("%s/%s", dirname(strdupa(text->place.file)), name);
	struct text inner;

	if (parser->depth == MAX_DEPTH)
		die_at(text->place, "includes may nest only %d deep", MAX_DEPTH);
	if (++parser->files > MAX_FILES)
		die_at(text->place, "there may be at most %d includes", MAX_FILES);
	if (!text_open(&inner, path, &parser->bytes))
		die_at(text->place, "cannot open %s: %s", path, strerror(errno));
	parser->depth++;
	parse_file(parser, &inner);
	parser->depth--;
}

static bool take_setting(struct parser *parser, struct text *text)
{
	enum node_type type = take_type(text, guid_settings);

	if (type) {
		parse_guid_setting(text, &parser->guids[type]);
	} else if (text_take_word(text, "sysimgguid")) {
		parser->system_guid = parse_value(text, "a GUID of up to 64 bits", ~0ULL);
	} else if (text_take_word(text, "vendid")) {
		parser->vendor_id = parse_value(text, "the vendor's ID", BITS(23, 0));
	} else if (text_take_word(text, "devid")) {
		parser->device_id = parse_value(text, "the device's ID", UINT16_MAX);
	} else if (text_take_word(text, "module")) {
		text_expect(text, '=');
		free(parser->module);
		parser->module = format_string("%s", text_quoted(text, "the module's name"));
	} else if (text_take_word(text, "include")) {
		parse_include(parser, text);
	} else {
		return rate_take_setting(text, &parser->rate);
	}
	return true;
}

/* The headings of ibnetdiscover -g, its warnings, and what only steers ibsim's console. */
static bool is_idle_line(struct text *text)
{
	static const char *const words[] = {
		"Chassis", "Non-Chassis Nodes", "Hostname", "ibwarn", "pdebug", NULL,
	};
	static const char *const commands[] = { "Start", "Verbose", "Dump", NULL };

	if (!text_take_word(text, "do"))
		return take_any(text, words) || strstr(text->rest, "; umad (");
	if (!take_any(text, commands))
		die_at(text->place,
		       "ibsim's console command '%.40s' cannot be run; use ipath-ctl in the lab",
		       text->rest);
	return true;
}

static void parse_line(struct parser *parser, struct text *text)
{
	bool has_alias = text_take(text, '@');
	enum node_type type;

	if (has_alias || text_peek(text) == '[') {
		text_expect(text, '[');
		parse_port(parser, text, has_alias);
	} else if ((type = take_type(text, headers))) {
		parse_header(parser, text, type);
	} else if (take_setting(parser, text)) {
		text_expect_end(text);
	} else if (!is_idle_line(text)) {
		text_unexpected(text, "Switch, Ca, Hca, Rt, a [port] or a setting");
	}
}

static void parse_file(struct parser *parser, struct text *text)
{
	parser->node = NULL;
	while (text_next_line(text))
		if (text_peek(text) && *text->rest != '#')
			parse_line(parser, text);
	parser->node = NULL;
}

void topology_read(struct topology *topology, const char *path)
{
	struct parser parser = {
		.topology = topology,
		.guids = {
			[NODE_ADAPTER] = { .base = 0x100000, .next = 0x100000 },
			[NODE_SWITCH] = { .base = 0x200000, .next = 0x200000 },
			[NODE_ROUTER] = { .base = 0x300000, .next = 0x300000 },
		},
	};
	struct text text;

	if (!text_open(&text, path, &parser.bytes))
		die_errno("cannot open %s", path);
	parse_file(&parser, &text);
	free(parser.module);
	if (!topology->first)
		die("%s: there is no Switch, Ca, Hca or Rt in it", path);
	topology_join_cables(topology);
	topology_check_port_guids(topology);
}
