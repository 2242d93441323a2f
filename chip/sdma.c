// SPDX-License-Identifier: GPL-2.0
/*
 * The ring of a port's send DMA engine. Senders queue packets and then launch
 * them with one register write. What the chip has read is reaped by whoever
 * polls, by the interrupt if a packet has asked for one, or by the watchdog.
 * Callable from any context, except to wait or to empty the ring.
 *
 * A packet takes one slot: a descriptor for the slot's buffer, and at most
 * IPATH_MAX_PIECES more for a payload in place. So only slots can run out.
 *
 * A sender can withdraw its packets. The chip may have fetched their descriptors,
 * so those that do not leave soon are dropped by halting the engine and writing
 * the ring anew. Their slots stay, empty, so that tickets keep their order.
 * Such a halt copies all other payloads into their slots, and new payloads are copied
 * until the link has moved on. So one halt serves all who want their pages back.
 */
#include <linux/dma-mapping.h>

#include "iba7322.h"

/* The depth of a ring whose packets wait for over a tick of the clock. */
#define SHORT_DEPTH	64
/* It stays short until so many have not, since even a slow link takes a few at once. */
#define PROMPT_PACKETS	128

static struct ipath_sdma *engine_of(struct ipath_chip *chip, unsigned int port)
{
	return &chip->ports[port].sdma;
}

static u64 make_ticket(const struct ipath_sdma *sdma, u64 packets)
{
	return packets * IPATH_MAX_PORTS + sdma->port;
}

static u64 packets_of(u64 ticket)
{
	return ticket / IPATH_MAX_PORTS;
}

static void unmap_slot(struct ipath_sdma *sdma, struct ipath_sdma_slot *slot)
{
	unsigned int i;

	for (i = 0; slot->mapped && i < slot->piece_count; i++)
		dma_unmap_single(&sdma->chip->pdev->dev, slot->pieces[i].address,
				 slot->pieces[i].bytes, DMA_TO_DEVICE);
	slot->piece_count = 0;
}

static void free_slot(struct ipath_sdma *sdma, struct ipath_sdma_slot *slot)
{
	lockdep_assert_held(&sdma->lock);
	unmap_slot(sdma, slot);
	sdma->free[sdma->free_count] = slot;
	WRITE_ONCE(sdma->free_count, sdma->free_count + 1);
}

static bool map_piece(struct ipath_sdma *sdma, struct ipath_piece *piece)
{
	struct device *dev = &sdma->chip->pdev->dev;

	piece->address = dma_map_single_attrs(dev, (void *)piece->memory, piece->bytes,
					      DMA_TO_DEVICE, DMA_ATTR_NO_WARN);
	return !dma_mapping_error(dev, piece->address);
}

/*
 * Gives the slot its payload of @length bytes in place. The chip reads whole, aligned dwords,
 * and must not see a byte beyond the payload. So a last, partial dword is copied.
 */
static bool take_pieces(struct ipath_burst *burst, struct ipath_sdma_slot *slot, u32 length)
{
	u32 tail = length % 4, bytes = length - tail;
	struct ipath_piece *from = burst->pieces;

	slot->mapped = from->address == DMA_MAPPING_ERROR;
	while (bytes && slot->piece_count + !!tail < IPATH_MAX_PIECES) {
		struct ipath_piece *piece = &slot->pieces[slot->piece_count];
		u32 part = min(bytes, from->bytes);

		*piece = (struct ipath_piece){ from->memory, part, from->address };
		if (!IS_ALIGNED((uintptr_t)from->memory | part, 4) ||
		    (slot->mapped && !map_piece(burst->sdma, piece)))
			break;
		slot->piece_count++;
		bytes -= part;
		if (part == from->bytes) {
			from++;
		} else {
			from->memory += part;
			from->bytes -= part;
			from->address += slot->mapped ? 0 : part;
		}
	}
	if (bytes || (tail && tail > from->bytes)) {
		unmap_slot(burst->sdma, slot);
		return false;
	}
	if (tail)
		memcpy(slot->buffer + slot->total_bytes - 4, from->memory, tail);
	burst->pieces = from;
	return true;
}

/* Returns the offset in the send buffer at which the next piece goes. */
static __always_inline u32 write_descriptor(struct ipath_sdma *sdma, dma_addr_t address, u32 bytes,
					    u32 offset, u32 total)
{
	__le64 *descriptor = sdma->ring->descriptors[sdma->tail];
	u64 word = (total > SMALL_BUFFER_BYTES - sizeof(__le64) ? DESC_LARGE : 0) |
		   FIELD_PREP(DESC_OFFSET, offset / 4) |
		   FIELD_PREP(DESC_DWORDS, bytes / 4) |
		   FIELD_PREP(DESC_GENERATION, sdma->generation) |
		   FIELD_PREP(DESC_ADDRESS, lower_32_bits(address));

	if (!offset)
		word |= DESC_FIRST;
	if (offset + bytes == total)
		word |= DESC_LAST;
	descriptor[0] = cpu_to_le64(word);
	descriptor[1] = cpu_to_le64(upper_32_bits(address));

	if (++sdma->tail == SDMA_DESCRIPTORS) {
		sdma->tail = 0;
		sdma->generation = (sdma->generation + 1) & FIELD_MAX(DESC_GENERATION);
	}
	return offset + bytes;
}

static void flag_newest(struct ipath_sdma *sdma, u64 flags)
{
	unsigned int newest = (sdma->tail + SDMA_DESCRIPTORS - 1) % SDMA_DESCRIPTORS;

	sdma->ring->descriptors[newest][0] |= cpu_to_le64(flags);
}

static struct ipath_sdma_slot *slot_of(struct ipath_sdma *sdma, u64 packet)
{
	return sdma->order[packet % IPATH_SDMA_PACKETS];
}

static __always_inline void describe_packet(struct ipath_sdma *sdma, struct ipath_sdma_slot *slot)
{
	unsigned int i, pieces = slot->piece_count;
	u32 offset, total = slot->total_bytes;

	offset = write_descriptor(sdma, slot->address, pieces ? slot->header_bytes : total, 0,
				  total);
	for (i = 0; i < pieces; i++)
		offset = write_descriptor(sdma, slot->pieces[i].address, slot->pieces[i].bytes,
					  offset, total);
	slot->descriptors = 1 + pieces + (offset < total);
	if (offset < total)
		write_descriptor(sdma, slot->address + offset, total - offset, offset, total);
}

/* A ring that has been empty for a while no longer says anything about the link. */
static void forget_old_halt(struct ipath_sdma *sdma)
{
	unsigned long memory = sdma->flow == SDMA_STALLED ? STALL_LIMIT : WITHDRAWAL_GRACE;

	if (sdma->finished == sdma->queued && time_after(jiffies, sdma->halted_at + memory))
		WRITE_ONCE(sdma->flow, SDMA_FLOWING);
}

/*
 * Takes slots for up to @packets, and returns how many. With none it returns -EBUSY if
 * the packets should wait, or -ENETDOWN if they are lost, and the burst needs no end.
 */
int ipath_sdma_begin(struct ipath_chip *chip, unsigned int port, struct ipath_burst *burst,
		     unsigned int packets)
{
	struct ipath_sdma *sdma = engine_of(chip, port);
	unsigned long flags;
	int i, count;

	spin_lock_irqsave(&sdma->lock, flags);
	if (sdma->flow != SDMA_FLOWING)
		forget_old_halt(sdma);
	if (sdma->flow != SDMA_FLOWING)
		burst->pieces = NULL;

	count = min(packets, sdma->free_count);
	if (sdma->state != SDMA_RUNNING)
		count = sdma->state == SDMA_OFF ? -ENETDOWN : -EBUSY;
	else if (!count)
		count = sdma->flow == SDMA_STALLED ? -ENETDOWN : -EBUSY;
	for (i = 0; i < count; i++)
		burst->slots[i] = sdma->free[sdma->free_count - 1 - i];
	WRITE_ONCE(sdma->free_count, sdma->free_count - i);
	spin_unlock_irqrestore(&sdma->lock, flags);

	burst->sdma = sdma;
	burst->taken = i;
	burst->loaded = 0;
	burst->in_place = false;
	return count;
}

/* Fills the next slot. Returns where to copy the payload, or NULL if the chip reads it in place. */
void *ipath_sdma_load(struct ipath_burst *burst, struct ipath_frame *frame)
{
	struct ipath_sdma_slot *slot = burst->slots[burst->loaded++];
	u32 header_bytes = sizeof(frame->control) + frame->header_bytes;

	slot->header_bytes = header_bytes;
	slot->total_bytes = header_bytes + ALIGN(frame->payload_bytes, 4);
	slot->withdrawn = false;
	slot->sender = burst->sender;
	slot->queued_at = jiffies;
	if (frame->payload_bytes % 4)
		*(u32 *)(slot->buffer + slot->total_bytes - 4) = 0;	/* the pad */
	memcpy(slot->buffer, ipath_frame_seal(frame), header_bytes);

	if (burst->pieces && take_pieces(burst, slot, frame->payload_bytes)) {
		burst->in_place = true;
		return NULL;
	}
	burst->pieces = NULL;
	return slot->buffer + header_bytes;
}

/* Returns the ticket of the last packet. After that one the chip writes its head to memory. */
static u64 add_packets(struct ipath_sdma *sdma, const struct ipath_burst *burst, unsigned int count)
{
	u64 ticket = make_ticket(sdma, sdma->queued + count);
	unsigned int i;

	if (sdma->finished == sdma->queued)
		WRITE_ONCE(sdma->oldest_at, jiffies);
	for (i = 0; i < count; i++) {
		sdma->order[sdma->queued++ % IPATH_SDMA_PACKETS] = burst->slots[i];
		describe_packet(sdma, burst->slots[i]);
	}
	flag_newest(sdma, DESC_REPORT);
	sdma->wants_interrupt |= burst->interrupt;

	if (burst->in_place)
		WRITE_ONCE(burst->tickets[sdma->port], ticket);
	else if (sdma->flow != SDMA_FLOWING)
		sdma->copied = sdma->queued;
	return ticket;
}

/* Queues the first @packets that were loaded. Returns false if a halt has come in between. */
bool ipath_sdma_end(struct ipath_burst *burst, unsigned int packets, u64 *ticket)
{
	struct ipath_sdma *sdma = burst->sdma;
	unsigned long flags;
	bool running;

	spin_lock_irqsave(&sdma->lock, flags);
	running = sdma->state == SDMA_RUNNING && (sdma->flow == SDMA_FLOWING || !burst->in_place);
	if (!running)
		packets = 0;
	if (packets)
		*ticket = add_packets(sdma, burst, packets);
	while (burst->taken > packets)
		free_slot(sdma, burst->slots[--burst->taken]);
	spin_unlock_irqrestore(&sdma->lock, flags);
	return running;
}

static bool oldest_is_late(const struct ipath_sdma *sdma)
{
	return time_after(jiffies, READ_ONCE(sdma->oldest_at) + 1);
}

/* A packet waits behind all that the ring holds, but a fast link needs all of it to stay busy. */
static unsigned int depth_of(const struct ipath_sdma *sdma, unsigned int used)
{
	bool lagging = READ_ONCE(sdma->lagging) || (used && oldest_is_late(sdma));

	return lagging ? SHORT_DEPTH : IPATH_SDMA_ROOM;
}

/* Before asking for room. Late packets may have gone unseen, if none asked for an interrupt. */
void ipath_sdma_reap_late(struct ipath_chip *chip, unsigned int port)
{
	struct ipath_sdma *sdma = engine_of(chip, port);

	if (READ_ONCE(sdma->free_count) != IPATH_SDMA_ROOM &&
	    (oldest_is_late(sdma) || READ_ONCE(sdma->flow) == SDMA_STALLED))
		ipath_sdma_reap(sdma);
}

/* How many packets should be queued now at most. Those that would be lost count. */
unsigned int ipath_sdma_room(struct ipath_chip *chip, unsigned int port, unsigned int *depth)
{
	struct ipath_sdma *sdma = engine_of(chip, port);
	unsigned int used = IPATH_SDMA_ROOM - READ_ONCE(sdma->free_count);
	enum ipath_sdma_state state = READ_ONCE(sdma->state);

	*depth = depth_of(sdma, used);
	if (state == SDMA_RESTARTING)
		return 0;
	if (state == SDMA_OFF || READ_ONCE(sdma->flow) == SDMA_STALLED)
		return *depth;
	return *depth - min(*depth, used);
}

/* If so, the chip reads no page of a packet that has been queued, and may never send it. */
bool ipath_sdma_is_stalled(struct ipath_chip *chip, unsigned int port)
{
	/* Pairs with the release in note_halt(): the pages are unmapped. */
	return smp_load_acquire(&engine_of(chip, port)->flow) == SDMA_STALLED;
}

static void ring_doorbell(struct ipath_sdma *sdma, bool interrupt)
{
	if (interrupt) {
		flag_newest(sdma, DESC_IRQ);
		sdma->interrupting = sdma->queued;
	}
	sdma->wants_interrupt = false;
	sdma->launched = sdma->queued;
	chip_write(sdma->chip, port_reg(sdma->port, PORT_SDMA_TAIL), sdma->tail);
	ipath_sdma_watch(sdma);
}

/*
 * Hands the chip all that is queued. If somebody may soon wait for room, an interrupt
 * will come at the latest when only a burst is left. A ring that starts to lag only
 * afterwards is slow enough for the watchdog.
 */
void ipath_sdma_launch(struct ipath_chip *chip, unsigned int port)
{
	struct ipath_sdma *sdma = engine_of(chip, port);
	unsigned long flags;

	spin_lock_irqsave(&sdma->lock, flags);
	if (sdma->state == SDMA_RUNNING && sdma->launched != sdma->queued) {
		unsigned int used = sdma->queued - sdma->finished;
		bool refill = used > depth_of(sdma, used) * 3 / 4 &&
			      sdma->queued - sdma->interrupting >= IPATH_SDMA_BURST;

		ring_doorbell(sdma, sdma->wants_interrupt || refill);
	}
	spin_unlock_irqrestore(&sdma->lock, flags);
}

/* Frees the packets that lie wholly within the next @descriptors. */
static bool sdma_finish(struct ipath_sdma *sdma, unsigned int descriptors, u64 limit)
{
	u64 finished;

	for (finished = sdma->finished; finished != limit; finished++) {
		struct ipath_sdma_slot *slot = slot_of(sdma, finished);

		if (slot->descriptors > descriptors)
			break;
		descriptors -= slot->descriptors;
		sdma->head = (sdma->head + slot->descriptors) % SDMA_DESCRIPTORS;
		free_slot(sdma, slot);
	}
	if (finished == sdma->finished)
		return false;

	/* If all have gone, it may be only the reaping that is late. */
	if (finished != limit && oldest_is_late(sdma))
		sdma->last_late = finished;
	WRITE_ONCE(sdma->lagging, finished - sdma->last_late < PROMPT_PACKETS);
	if (finished != sdma->queued)
		WRITE_ONCE(sdma->oldest_at, slot_of(sdma, finished)->queued_at);

	/* Pairs with the acquire in ipath_sdma_done(): the pages are unmapped. */
	smp_store_release(&sdma->finished, finished);
	return true;
}

/* How many descriptors the chip has read if this is its head, or -1 if it cannot be. */
static int progress_of(const struct ipath_sdma *sdma, unsigned int head)
{
	unsigned int read = (head + SDMA_DESCRIPTORS - sdma->head) % SDMA_DESCRIPTORS;
	unsigned int written = (sdma->tail + SDMA_DESCRIPTORS - sdma->head) % SDMA_DESCRIPTORS;

	return head < SDMA_DESCRIPTORS && read <= written ? read : -1;
}

unsigned int ipath_sdma_read_head(struct ipath_sdma *sdma)
{
	return FIELD_GET(SDMA_HEAD, chip_read(sdma->chip, port_reg(sdma->port, PORT_SDMA_HEAD)));
}

static bool finish_reported(struct ipath_sdma *sdma)
{
	u64 report = le64_to_cpu(READ_ONCE(sdma->ring->head));
	int read = progress_of(sdma, FIELD_GET(SDMA_HEAD, report));

	if (read < 0 && sdma->finished != sdma->launched)
		read = progress_of(sdma, ipath_sdma_read_head(sdma));
	return read >= 0 && sdma_finish(sdma, read, sdma->launched);
}

/*
 * After a halt the chip fills its send buffers whatever the link does. So the link
 * has moved only if more packets than that have gone, or one that had to wait.
 */
static void note_progress(struct ipath_sdma *sdma)
{
	unsigned long queued_at = slot_of(sdma, sdma->finished - 1)->queued_at;

	if (sdma->finished >= sdma->flowing_from)
		WRITE_ONCE(sdma->flow, SDMA_FLOWING);
	else if (time_after(jiffies, queued_at + WITHDRAWAL_GRACE))
		WRITE_ONCE(sdma->flow, SDMA_SLOW);
}

void ipath_sdma_reap(struct ipath_sdma *sdma)
{
	bool progress;

	scoped_guard(spinlock_irqsave, &sdma->lock) {
		progress = sdma->state == SDMA_RUNNING && finish_reported(sdma);
		if (progress && sdma->flow != SDMA_FLOWING)
			note_progress(sdma);
	}

	if (progress)
		ipath_sdma_progressed(sdma->chip->dev, sdma->port, false);
}

/* The ring holds no mapped packet. */
static void note_halt(struct ipath_sdma *sdma, enum ipath_sdma_state state,
		      enum ipath_sdma_flow flow)
{
	sdma->launched = sdma->queued;
	sdma->copied = sdma->queued;
	sdma->flowing_from = sdma->queued + ipath_sdma_buffers(sdma) + 1;
	sdma->halted_at = jiffies;
	sdma->wanted = 0;
	sdma->head = 0;
	sdma->tail = 0;
	sdma->generation = 0;
	sdma->ring->head = 0;
	WRITE_ONCE(sdma->state, state);
	/* Pairs with the acquire in ipath_sdma_is_stalled(). */
	smp_store_release(&sdma->flow, flow);
}

static void announce_restart(struct ipath_sdma *sdma)
{
	local_bh_disable();
	ipath_sdma_progressed(sdma->chip->dev, sdma->port, true);
	local_bh_enable();
}

/* Forgets every packet of an engine that has stopped. */
void ipath_sdma_empty(struct ipath_sdma *sdma, enum ipath_sdma_state state,
		      enum ipath_sdma_flow flow)
{
	spin_lock_irq(&sdma->lock);
	sdma_finish(sdma, SDMA_DESCRIPTORS, sdma->queued);
	note_halt(sdma, state, flow);
	spin_unlock_irq(&sdma->lock);
	announce_restart(sdma);
}

static void copy_slot(struct ipath_sdma *sdma, struct ipath_sdma_slot *slot)
{
	unsigned int i, pieces = slot->piece_count;
	void *to = slot->buffer + slot->header_bytes;

	unmap_slot(sdma, slot);
	for (i = 0; i < pieces; to += slot->pieces[i++].bytes)
		memcpy(to, slot->pieces[i].memory, slot->pieces[i].bytes);
}

/*
 * Gives an engine that was halted copies of its other packets, but for those withdrawn.
 * A halt may clear the head, so it has been read @before and @after.
 */
void ipath_sdma_refill(struct ipath_sdma *sdma, unsigned int before, unsigned int after)
{
	u64 packet;

	scoped_guard(spinlock_irq, &sdma->lock)
		sdma_finish(sdma, max(progress_of(sdma, after ?: before), 0), sdma->launched);

	/* While the engine restarts, nobody else adds or frees a packet. */
	for (packet = sdma->finished; packet != sdma->queued; packet++)
		copy_slot(sdma, slot_of(sdma, packet));

	spin_lock_irq(&sdma->lock);
	note_halt(sdma, SDMA_RUNNING, max_t(enum ipath_sdma_flow, sdma->flow, SDMA_SLOW));
	for (packet = sdma->finished; packet != sdma->queued; packet++) {
		struct ipath_sdma_slot *slot = slot_of(sdma, packet);

		if (slot->withdrawn) {
			slot->descriptors = 0;
		} else {
			describe_packet(sdma, slot);
			flag_newest(sdma, DESC_REPORT);
		}
	}
	sdma_finish(sdma, 0, sdma->launched);
	if (sdma->finished != sdma->queued)
		ring_doorbell(sdma, true);
	spin_unlock_irq(&sdma->lock);
	announce_restart(sdma);
}

/* Has the engine halted unless @packet leaves the ring soon. */
static void want_back(struct ipath_sdma *sdma, u64 packet)
{
	unsigned long due = slot_of(sdma, packet)->queued_at + WITHDRAWAL_GRACE;

	lockdep_assert_held(&sdma->lock);
	/* Nobody waits for a stalled ring, but all would wait for its halt. */
	if (sdma->flow == SDMA_STALLED)
		return;
	if (sdma->wanted <= sdma->finished || time_before(due, sdma->drop_at))
		sdma->drop_at = due;
	sdma->wanted = max(sdma->wanted, packet + 1);
}

/* Whether the chip reads no packet up to @ticket in place. If it does, they are soon copied. */
bool ipath_sdma_recall(struct ipath_chip *chip, u64 ticket)
{
	struct ipath_sdma *sdma = engine_of(chip, ipath_ticket_port(ticket));
	bool in_place;

	if (ipath_sdma_poll(chip, ticket))
		return true;

	scoped_guard(spinlock_irqsave, &sdma->lock) {
		in_place = packets_of(ticket) > max(sdma->finished, sdma->copied);
		if (in_place)
			want_back(sdma, packets_of(ticket) - 1);
	}
	return !in_place;
}

/*
 * Has @sender's packets leave the ring soon, sent or not. None is newer than @ticket,
 * nor in another ring. Returns the ticket of the oldest, or 0.
 */
u64 ipath_sdma_withdraw(struct ipath_chip *chip, u64 ticket, const void *sender)
{
	struct ipath_sdma *sdma = engine_of(chip, ipath_ticket_port(ticket));
	u64 packet, oldest = 0;
	unsigned long flags;

	if (ipath_sdma_poll(chip, ticket))
		return 0;

	spin_lock_irqsave(&sdma->lock, flags);
	for (packet = sdma->finished; packet < packets_of(ticket); packet++) {
		struct ipath_sdma_slot *slot = slot_of(sdma, packet);

		if (slot->sender != sender || slot->withdrawn)
			continue;
		want_back(sdma, packet);
		slot->withdrawn = true;
		oldest = oldest ?: make_ticket(sdma, packet + 1);
	}
	spin_unlock_irqrestore(&sdma->lock, flags);
	return oldest;
}

/* Whether the packet of @ticket has been dropped, or is done. */
bool ipath_sdma_is_dropped(struct ipath_chip *chip, u64 ticket)
{
	struct ipath_sdma *sdma = engine_of(chip, ipath_ticket_port(ticket));
	bool dropped;

	scoped_guard(spinlock_irqsave, &sdma->lock)
		dropped = ipath_sdma_done(chip, ticket) ||
			  !slot_of(sdma, packets_of(ticket) - 1)->descriptors;
	return dropped;
}

bool ipath_sdma_is_busy(struct ipath_sdma *sdma)
{
	return !ipath_sdma_done(sdma->chip, ipath_sdma_newest(sdma));
}

/* Takes no lock, and knows only what has been reaped. */
bool ipath_sdma_done(struct ipath_chip *chip, u64 ticket)
{
	struct ipath_sdma *sdma = engine_of(chip, ipath_ticket_port(ticket));

	/* Pairs with the release in sdma_finish(). */
	return smp_load_acquire(&sdma->finished) >= packets_of(ticket);
}

/* As ipath_sdma_done(), but does not wait for the interrupt to reap. */
bool ipath_sdma_poll(struct ipath_chip *chip, u64 ticket)
{
	if (ipath_sdma_done(chip, ticket))
		return true;
	ipath_sdma_reap(engine_of(chip, ipath_ticket_port(ticket)));
	return ipath_sdma_done(chip, ticket);
}

/* Whether a packet is done, or else is a copy that is not worth waiting for. */
bool ipath_sdma_has_let_go(struct ipath_chip *chip, u64 ticket)
{
	return ipath_sdma_poll(chip, ticket) ||
	       ipath_sdma_is_stalled(chip, ipath_ticket_port(ticket));
}

u64 ipath_sdma_newest(struct ipath_sdma *sdma)
{
	u64 ticket;

	scoped_guard(spinlock_irqsave, &sdma->lock)
		ticket = make_ticket(sdma, sdma->queued);
	return ticket;
}
