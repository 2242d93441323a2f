// SPDX-License-Identifier: GPL-2.0
/*
 * Failing, waiting, random numbers, and the set-up of devices and QPs. Nothing
 * here knows of the lab or of one driver.
 */
#include <stdarg.h>
#include <sys/mman.h>
#include <time.h>

#include "base.h"

static __thread const char *marked_file;
static __thread int marked_line;
static __thread char latest_note[200];

void mark_line(const char *file, int line)
{
	marked_file = file;
	marked_line = line;
}

void note(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(latest_note, sizeof(latest_note), format, args);
	va_end(args);
}

void fail(const char *format, ...)
{
	char cause[512];
	va_list args;

	va_start(args, format);
	vsnprintf(cause, sizeof(cause), format, args);
	va_end(args);

	fflush(stdout);
	if (marked_file)
		fprintf(stderr, "# %s:%d: %s\n", marked_file, marked_line, cause);
	else
		fprintf(stderr, "%s: %s\n", program_invocation_short_name, cause);
	if (latest_note[0])
		fprintf(stderr, "# during: %s\n", latest_note);
	_exit(1);
}

void check_equal(uint64_t seen, uint64_t wanted, const char *what)
{
	if (seen != wanted)
		fail("%s is %" PRId64 " (%#" PRIx64 "), not %" PRId64 " (%#" PRIx64 ")",
		     what, seen, seen, wanted, wanted);
}

double seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec + now.tv_nsec / 1e9;
}

void idle(double start, const char *what)
{
	double waited = seconds() - start;

	if (waited > PATIENCE)
		fail("gave up after %d s of waiting for: %s", PATIENCE, what);

	/* A spinning guest takes the host's CPU from the fabric that it waits for. */
	usleep(MIN(waited / 2, 0.01) * 1e6 + 200);
}

/* SplitMix64: any state will do, and neighbouring states give unrelated numbers. */
uint64_t random_next(uint64_t *state)
{
	uint64_t x = *state += 0x9e3779b97f4a7c15;

	x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
	x = (x ^ x >> 27) * 0x94d049bb133111eb;
	return x ^ x >> 31;
}

uint32_t random_below(uint64_t *state, uint32_t bound)
{
	return (random_next(state) >> 32) * bound >> 32;
}

void random_fill(void *bytes, size_t length, uint64_t seed)
{
	uint8_t *next = bytes;
	uint64_t word;

	for (; length >= sizeof(word); length -= sizeof(word), next += sizeof(word)) {
		word = random_next(&seed);
		memcpy(next, &word, sizeof(word));
	}
	word = random_next(&seed);
	memcpy(next, &word, length);
}

size_t first_difference(const void *a, const void *b, size_t length)
{
	const uint8_t *x = a, *y = b;
	size_t i = 0;

	/* By words, since an emulator runs the C library's vector code slowly. */
	for (; i + 8 <= length; i += 8) {
		uint64_t p, q;

		memcpy(&p, x + i, 8);
		memcpy(&q, y + i, 8);
		if (p != q)
			break;
	}
	while (i < length && x[i] == y[i])
		i++;
	return i;
}

bool all_bytes(const void *bytes, size_t length, uint8_t value)
{
	const uint8_t *first = bytes;

	if (!length)
		return true;
	return *first == value && first_difference(first, first + 1, length - 1) == length - 1;
}

void *map_pages(size_t length)
{
	void *pages = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			   -1, 0);

	if (pages == MAP_FAILED)
		fail("cannot map %zu bytes: %m", length);
	return pages;
}

struct ibv_device *find_device(const char *name)
{
	static struct ibv_device **list;
	struct ibv_device *first = NULL;

	if (!list)
		list = ibv_get_device_list(NULL);
	/* The list has no order, and commands to the fabric go to the first card. */
	for (int i = 0; list && list[i]; i++)
		if (name ? !strcmp(name, list[i]->name) :
			   !first || strcmp(list[i]->name, first->name) < 0)
			first = list[i];
	return first;
}

/* RoCE is reached through the interface's IPv4 address, where it has one. */
static int choose_gid(struct hca *hca, int port)
{
	static const uint8_t ipv4_prefix[12] = { [10] = 0xff, [11] = 0xff };
	const struct ibv_port_attr *attr = &hca->port[port].attr;
	union ibv_gid gid;

	if (attr->link_layer != IBV_LINK_LAYER_ETHERNET)
		return 0;
	for (int i = 0; i < attr->gid_tbl_len; i++)
		if (!ibv_query_gid(hca->context, port, i, &gid) &&
		    !memcmp(gid.raw, ipv4_prefix, sizeof(ipv4_prefix)))
			return i;
	return 0;
}

void hca_query_ports(struct hca *hca)
{
	for (int i = 1; i <= MIN(hca->attr.phys_port_cnt, MAX_PORTS); i++) {
		struct port *port = &hca->port[i];

		if (ibv_query_port(hca->context, i, &port->attr))
			fail("cannot query port %d: %m", i);
		port->address.lid = port->attr.lid;
		port->gid_index = choose_gid(hca, i);
		if (ibv_query_gid(hca->context, i, port->gid_index, &port->address.gid))
			fail("cannot read the GID of port %d: %m", i);
	}
}

void hca_open(struct hca *hca, struct ibv_device *device)
{
	memset(hca, 0, sizeof(*hca));
	hca->context = ibv_open_device(device);
	if (!hca->context)
		fail("cannot open %s: %m", ibv_get_device_name(device));
	if (ibv_query_device(hca->context, &hca->attr))
		fail("cannot query the device: %m");
	hca->pd = ibv_alloc_pd(hca->context);
	if (!hca->pd)
		fail("cannot allocate a PD: %m");
	hca_query_ports(hca);
}

bool op_allowed(enum ibv_wr_opcode op, enum ibv_qp_type type)
{
	if (type == IBV_QPT_RC || op == IBV_WR_SEND || op == IBV_WR_SEND_WITH_IMM)
		return true;
	return type == IBV_QPT_UC && op_is_write(op);
}

enum ibv_wc_opcode op_completion(enum ibv_wr_opcode op)
{
	if (op_is_send(op))
		return IBV_WC_SEND;
	if (op_is_write(op))
		return IBV_WC_RDMA_WRITE;
	if (op == IBV_WR_RDMA_READ)
		return IBV_WC_RDMA_READ;
	return op == IBV_WR_ATOMIC_CMP_AND_SWP ? IBV_WC_COMP_SWAP : IBV_WC_FETCH_ADD;
}

struct ibv_ah_attr path_to(const struct hca *hca, int port, const struct address *to, bool grh)
{
	struct ibv_ah_attr path = { .dlid = to->lid, .port_num = port };

	if (grh || hca->port[port].attr.link_layer == IBV_LINK_LAYER_ETHERNET) {
		path.is_global = 1;
		path.grh.dgid = to->gid;
		path.grh.sgid_index = hca->port[port].gid_index;
		path.grh.hop_limit = 1;
	}
	return path;
}

void qp_default_attr(struct ibv_qp_attr *attr, const struct hca *hca, int port)
{
	*attr = (struct ibv_qp_attr){
		.port_num = port,
		.qkey = QKEY,
		.qp_access_flags = ACCESS_REMOTE,
		.path_mtu = hca->port[port].attr.active_mtu,
		.max_rd_atomic = MIN(hca->attr.max_qp_init_rd_atom, 16),
		.max_dest_rd_atomic = MIN(hca->attr.max_qp_rd_atom, 16),
		.min_rnr_timer = 12,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};
}

int qp_required_mask(enum ibv_qp_type type, enum ibv_qp_state state)
{
	int mask = IBV_QP_STATE;

	if (state == IBV_QPS_INIT) {
		mask |= IBV_QP_PKEY_INDEX | IBV_QP_PORT;
		mask |= type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
	} else if (state == IBV_QPS_RTR) {
		if (type != IBV_QPT_UD)
			mask |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
		if (type == IBV_QPT_RC)
			mask |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	} else if (state == IBV_QPS_RTS) {
		mask |= IBV_QP_SQ_PSN;
		if (type == IBV_QPT_RC)
			mask |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				IBV_QP_MAX_QP_RD_ATOMIC;
	}
	return mask;
}

void qp_raise(struct ibv_qp *qp, const struct ibv_qp_attr *attr, enum ibv_qp_state state)
{
	struct ibv_qp_attr step = *attr;

	for (step.qp_state = qp->state + 1; step.qp_state <= state; step.qp_state++) {
		int error = ibv_modify_qp(qp, &step, qp_required_mask(qp->qp_type, step.qp_state));

		if (error)
			fail("cannot move QP %#x to state %d: %s", qp->qp_num, step.qp_state,
			     strerror(error));
	}
}
