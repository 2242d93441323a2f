// SPDX-License-Identifier: GPL-2.0
/*
 * The ring of a port's send DMA engine. Senders queue packets and then launch
 * them with one register write. What the chip has read is reaped by whoever
 * polls, by the interrupt if a packet has asked for one, or by the watchdog.
 * Callable from any context, except to wait or to empty the ring.
 *
 * A packet takes one slot: a descriptor for its header, and at most
 * IPATH_MAX_FRAGMENTS for its payload. So only slots can run out.
 *
 * A sender can withdraw its packets. The chip may have fetched their descriptors,
 * so those that do not leave soon are dropped by halting the engine and writing
 * the ring anew. Their slots stay, empty, so that tickets keep their order.
 */
#include <linux/dma-mapping.h>

#include "iba7322.h"

static struct ipath_sdma *engine_of(struct ipath_chip *chip, unsigned int port)
{
	return &chip->ports[port].sdma;
}

static u64 make_ticket(const struct ipath_sdma *sdma, u64 packets)
{
	return packets * IPATH_MAX_PORTS + sdma->port;
}

static unsigned int room(const struct ipath_sdma *sdma)
{
	lockdep_assert_held(&sdma->lock);
	if (sdma->state == SDMA_RESTARTING)
		return 0;
	return IPATH_SDMA_ROOM - (sdma->queued - sdma->finished);
}

static void unmap_slot(struct ipath_sdma *sdma, struct ipath_sdma_slot *slot)
{
	while (slot->mappings) {
		unsigned int i = --slot->mappings;

		dma_unmap_single(&sdma->chip->pdev->dev, slot->mapping[i], slot->mapped_bytes[i],
				 DMA_TO_DEVICE);
	}
}

/* The chip reads whole, aligned dwords, and must not see a byte beyond the payload. */
static __always_inline bool map_slot(struct ipath_sdma *sdma, struct ipath_sdma_slot *slot,
				     struct ipath_gather *gather, u32 bytes)
{
	struct device *dev = &sdma->chip->pdev->dev;
	unsigned int i;

	for (i = 0; bytes && i < IPATH_MAX_FRAGMENTS; i++) {
		struct kvec *fragment = gather->fragments;
		u32 piece = min_t(size_t, bytes, fragment->iov_len);

		if (!IS_ALIGNED((uintptr_t)fragment->iov_base | piece, 4))
			break;
		slot->mapping[i] = dma_map_single_attrs(dev, fragment->iov_base, piece,
							DMA_TO_DEVICE, DMA_ATTR_NO_WARN);
		if (dma_mapping_error(dev, slot->mapping[i]))
			break;
		slot->mapped_bytes[i] = piece;
		bytes -= piece;
		fragment->iov_base += piece;
		fragment->iov_len -= piece;
		gather->fragments += !fragment->iov_len;
	}
	slot->mappings = i;
	if (bytes)
		unmap_slot(sdma, slot);
	return !bytes;
}

/* Returns the offset in the send buffer at which the next piece goes. */
static __always_inline u32 describe(struct ipath_sdma *sdma, dma_addr_t address, u32 bytes,
				    u32 offset, u32 total)
{
	__le64 *descriptor = sdma->ring->descriptors[sdma->tail];
	u64 word = DESC_LARGE |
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
	return &sdma->slots[packet % IPATH_SDMA_PACKETS];
}

static struct ipath_sdma_slot *next_slot(struct ipath_sdma *sdma)
{
	return slot_of(sdma, sdma->queued);
}

/* Writes the descriptors of a packet whose slot has mapped its payload, or else holds it. */
static __always_inline void describe_packet(struct ipath_sdma *sdma, u64 packet)
{
	struct ipath_sdma_slot *slot = slot_of(sdma, packet);
	u8 *header = sdma->ring->headers[packet % IPATH_SDMA_PACKETS];
	u32 offset = slot->header_bytes, total = slot->total_bytes;
	bool bounce = total != offset && !slot->mappings;
	unsigned int i;

	describe(sdma, sdma->ring_address + (header - (u8 *)sdma->ring), offset, 0, total);
	if (bounce)
		describe(sdma, slot->bounce_address, total - offset, offset, total);
	for (i = 0; i < slot->mappings; i++)
		offset = describe(sdma, slot->mapping[i], slot->mapped_bytes[i], offset, total);
	slot->descriptors = 1 + bounce + slot->mappings;
}

/* Queues a sealed frame, whose payload is in the next slot. */
static __always_inline void add_packet(struct ipath_sdma *sdma, const struct ipath_frame *frame,
				       const void *sender)
{
	u8 *header = sdma->ring->headers[sdma->queued % IPATH_SDMA_PACKETS];
	struct ipath_sdma_slot *slot = next_slot(sdma);

	memcpy(header, &frame->control, sizeof(frame->control));
	memcpy(header + sizeof(frame->control), frame->bytes, frame->header_bytes);
	slot->header_bytes = sizeof(frame->control) + frame->header_bytes;
	slot->total_bytes = sizeof(frame->control) + ipath_frame_bytes(frame);
	slot->withdrawn = false;
	slot->sender = sender;
	slot->queued_at = jiffies;
	describe_packet(sdma, sdma->queued++);
}

static u64 newest_ticket(struct ipath_sdma *sdma, enum ipath_notice notice)
{
	if (notice == IPATH_NOTICE_REPORT)
		flag_newest(sdma, DESC_REPORT);
	else if (notice == IPATH_NOTICE_INTERRUPT)
		sdma->wants_interrupt = true;
	return make_ticket(sdma, sdma->queued);
}

static int load_slot(struct ipath_sdma *sdma, struct ipath_gather *gather, u32 bytes)
{
	struct ipath_sdma_slot *slot = next_slot(sdma);

	if (!bytes || (gather->fragments && map_slot(sdma, slot, gather, bytes)))
		return 0;
	gather->fragments = NULL;
	memset(slot->bounce + bytes, 0, -bytes & 3);
	return gather->copy(gather->source, slot->bounce, bytes) ? -EACCES : 0;
}

/*
 * Returns -EBUSY if the ring is full, -ENETDOWN if the engine is off, and
 * -EACCES if the payload could not be copied.
 */
int ipath_sdma_queue(struct ipath_chip *chip, struct ipath_frame *frame,
		     struct ipath_gather *gather, u64 *ticket)
{
	struct ipath_sdma *sdma = engine_of(chip, frame->port);
	unsigned long flags;
	int err;

	ipath_frame_seal(frame);
	spin_lock_irqsave(&sdma->lock, flags);
	if (sdma->state == SDMA_OFF)
		err = -ENETDOWN;
	else if (!room(sdma))
		err = -EBUSY;
	else
		err = load_slot(sdma, gather, frame->payload_bytes);
	if (!err) {
		add_packet(sdma, frame, gather->sender);
		*ticket = newest_ticket(sdma, gather->notice);
	}
	spin_unlock_irqrestore(&sdma->lock, flags);
	return err;
}

/*
 * Queues up to @most packets like @frame, which has been queued. Each ends its
 * header with the next of @last_words, and has the next bytes of the fragments,
 * which must cover them all. Stops at one that finds no room or would have to
 * be copied, and returns how many went. The notice and the ticket are the last's.
 */
u32 ipath_sdma_repeat(struct ipath_chip *chip, struct ipath_frame *frame,
		      struct ipath_gather *gather, const __be32 *last_words, u32 most, u64 *ticket)
{
	__be32 *last_word = (__be32 *)(frame->bytes + frame->header_bytes) - 1;
	struct ipath_sdma *sdma = engine_of(chip, frame->port);
	unsigned long flags;
	u32 done;

	spin_lock_irqsave(&sdma->lock, flags);
	most = sdma->state == SDMA_OFF ? 0 : min(most, room(sdma));
	for (done = 0; done < most; done++) {
		if (!map_slot(sdma, next_slot(sdma), gather, frame->payload_bytes))
			break;
		*last_word = last_words[done];
		add_packet(sdma, frame, gather->sender);
	}
	if (done)
		*ticket = newest_ticket(sdma, gather->notice);
	spin_unlock_irqrestore(&sdma->lock, flags);
	return done;
}

static void ring_doorbell(struct ipath_sdma *sdma, bool interrupt)
{
	flag_newest(sdma, DESC_REPORT | (interrupt ? DESC_IRQ : 0));
	sdma->wants_interrupt = false;
	sdma->launched = sdma->queued;
	chip_write(sdma->chip, port_reg(sdma->port, PORT_SDMA_TAIL), sdma->tail);
	ipath_sdma_watch(sdma);
}

/* Hands the chip all that is queued. */
void ipath_sdma_launch(struct ipath_chip *chip, unsigned int port)
{
	struct ipath_sdma *sdma = engine_of(chip, port);
	unsigned long flags;

	spin_lock_irqsave(&sdma->lock, flags);
	if (sdma->state == SDMA_RUNNING && sdma->launched != sdma->queued) {
		/* Soon somebody may wait for room. */
		bool crowded = room(sdma) < IPATH_SDMA_ROOM / 4;

		ring_doorbell(sdma, sdma->wants_interrupt || crowded);
	}
	spin_unlock_irqrestore(&sdma->lock, flags);
}

/* Frees the packets that lie wholly within the next @descriptors. */
static bool finish(struct ipath_sdma *sdma, unsigned int descriptors, u64 limit)
{
	u64 finished;

	for (finished = sdma->finished; finished != limit; finished++) {
		struct ipath_sdma_slot *slot = slot_of(sdma, finished);

		if (slot->descriptors > descriptors)
			break;
		descriptors -= slot->descriptors;
		sdma->head = (sdma->head + slot->descriptors) % SDMA_DESCRIPTORS;
		unmap_slot(sdma, slot);
	}
	if (finished == sdma->finished)
		return false;

	/* Pairs with the acquire in ipath_sdma_done(): the pages are unmapped. */
	smp_store_release(&sdma->finished, finished);
	return true;
}

static bool finish_to(struct ipath_sdma *sdma, unsigned int head)
{
	return finish(sdma, (head + SDMA_DESCRIPTORS - sdma->head) % SDMA_DESCRIPTORS,
		      sdma->launched);
}

static void announce(struct ipath_sdma *sdma, unsigned int free_slots)
{
	ipath_sdma_progressed(sdma->chip->dev, sdma->port, free_slots);
	if (wq_has_sleeper(&sdma->progress))
		wake_up_all(&sdma->progress);
}

void ipath_sdma_reap(struct ipath_sdma *sdma)
{
	unsigned int free_slots;
	unsigned long flags;
	bool progress;
	u64 head;

	spin_lock_irqsave(&sdma->lock, flags);
	head = le64_to_cpu(READ_ONCE(sdma->ring->head));
	progress = sdma->state == SDMA_RUNNING && head < SDMA_DESCRIPTORS && finish_to(sdma, head);
	free_slots = room(sdma);
	spin_unlock_irqrestore(&sdma->lock, flags);

	if (progress)
		announce(sdma, free_slots);
}

static void rewind_ring(struct ipath_sdma *sdma, enum ipath_sdma_state state)
{
	sdma->launched = sdma->queued;
	sdma->withdrawn = 0;
	sdma->head = 0;
	sdma->tail = 0;
	sdma->generation = 0;
	sdma->ring->head = 0;
	sdma->state = state;
}

/* Forgets every packet of an engine that has stopped, and enters @state. */
void ipath_sdma_empty(struct ipath_sdma *sdma, enum ipath_sdma_state state)
{
	spin_lock_irq(&sdma->lock);
	finish(sdma, SDMA_DESCRIPTORS, sdma->queued);
	rewind_ring(sdma, state);
	spin_unlock_irq(&sdma->lock);

	local_bh_disable();
	announce(sdma, IPATH_SDMA_ROOM);
	local_bh_enable();
}

/* Gives an engine that was halted at @head the rest of its packets, but for those withdrawn. */
void ipath_sdma_refill(struct ipath_sdma *sdma, unsigned int head)
{
	unsigned int free_slots;
	u64 packet;

	spin_lock_irq(&sdma->lock);
	finish_to(sdma, head);
	rewind_ring(sdma, SDMA_RUNNING);
	for (packet = sdma->finished; packet != sdma->queued; packet++) {
		struct ipath_sdma_slot *slot = slot_of(sdma, packet);

		if (slot->withdrawn) {
			unmap_slot(sdma, slot);
			slot->descriptors = 0;
		} else {
			describe_packet(sdma, packet);
			flag_newest(sdma, DESC_REPORT);
		}
	}
	finish_to(sdma, 0);
	if (sdma->finished != sdma->queued)
		ring_doorbell(sdma, true);
	free_slots = room(sdma);
	spin_unlock_irq(&sdma->lock);

	local_bh_disable();
	announce(sdma, free_slots);
	local_bh_enable();
}

/*
 * Has @sender's packets leave the ring soon, sent or not. None is newer than @ticket,
 * nor in another ring. Returns whether there are any.
 */
bool ipath_sdma_withdraw(struct ipath_chip *chip, u64 ticket, const void *sender)
{
	struct ipath_sdma *sdma = engine_of(chip, ipath_ticket_port(ticket));
	unsigned long flags;
	bool found = false;
	u64 packet;

	if (ipath_sdma_poll(chip, ticket))
		return false;

	spin_lock_irqsave(&sdma->lock, flags);
	for (packet = sdma->finished; packet != sdma->queued; packet++) {
		struct ipath_sdma_slot *slot = slot_of(sdma, packet);
		unsigned long due = slot->queued_at + WITHDRAWAL_GRACE;

		if (slot->sender != sender || slot->withdrawn)
			continue;
		if (sdma->withdrawn <= sdma->finished || time_before(due, sdma->drop_at))
			sdma->drop_at = due;
		sdma->withdrawn = max(sdma->withdrawn, packet + 1);
		slot->withdrawn = true;
		found = true;
	}
	spin_unlock_irqrestore(&sdma->lock, flags);
	return found;
}

/* Whether the packet of @ticket has been dropped, or is done. */
bool ipath_sdma_is_dropped(struct ipath_chip *chip, u64 ticket)
{
	struct ipath_sdma *sdma = engine_of(chip, ipath_ticket_port(ticket));
	unsigned long flags;
	bool dropped;

	spin_lock_irqsave(&sdma->lock, flags);
	dropped = ipath_sdma_done(chip, ticket) ||
		  !slot_of(sdma, ticket / IPATH_MAX_PORTS - 1)->descriptors;
	spin_unlock_irqrestore(&sdma->lock, flags);
	return dropped;
}

bool ipath_sdma_is_busy(struct ipath_sdma *sdma)
{
	return !ipath_sdma_done(sdma->chip, ipath_sdma_newest(sdma->chip, sdma->port));
}

bool ipath_sdma_has_room(struct ipath_chip *chip, unsigned int port)
{
	struct ipath_sdma *sdma = engine_of(chip, port);
	unsigned long flags;
	bool has_room;

	spin_lock_irqsave(&sdma->lock, flags);
	has_room = room(sdma);
	spin_unlock_irqrestore(&sdma->lock, flags);
	return has_room;
}

/* Takes no lock, and knows only what has been reaped. */
bool ipath_sdma_done(struct ipath_chip *chip, u64 ticket)
{
	struct ipath_sdma *sdma = engine_of(chip, ipath_ticket_port(ticket));

	/* Pairs with the release in finish(). */
	return smp_load_acquire(&sdma->finished) >= ticket / IPATH_MAX_PORTS;
}

/* As ipath_sdma_done(), but does not wait for the interrupt to reap. */
bool ipath_sdma_poll(struct ipath_chip *chip, u64 ticket)
{
	if (ipath_sdma_done(chip, ticket))
		return true;
	ipath_sdma_reap(engine_of(chip, ipath_ticket_port(ticket)));
	return ipath_sdma_done(chip, ticket);
}

u64 ipath_sdma_newest(struct ipath_chip *chip, unsigned int port)
{
	struct ipath_sdma *sdma = engine_of(chip, port);
	unsigned long flags;
	u64 ticket;

	spin_lock_irqsave(&sdma->lock, flags);
	ticket = make_ticket(sdma, sdma->queued);
	spin_unlock_irqrestore(&sdma->lock, flags);
	return ticket;
}

/* Sleeps. The watchdog bounds the wait. */
void ipath_sdma_wait(struct ipath_chip *chip, u64 ticket)
{
	bool done;

	local_bh_disable();
	done = ipath_sdma_poll(chip, ticket);
	local_bh_enable();
	if (!done)
		wait_event(engine_of(chip, ipath_ticket_port(ticket))->progress,
			   ipath_sdma_done(chip, ticket));
}
