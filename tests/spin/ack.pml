/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The ACK hand-over of ipath_rc_ack.c: one QP's owner, its tasklet, and an SDMA
 * engine, for every sequence of REQUESTS packets. Inlines are named after the
 * driver's functions; r_ and s_ mark the fields of a QP's rx and tx.
 * Each NO_ macro takes one step out.
 *
 *   in_order   No answer reaches the wire before an earlier response that it covers.
 *   all_sent   In the end the newest ACK or NAK has been sent since it was last
 *              owed, and so has each response. No response stands in for an ACK.
 */
#include "require.pml"

#ifndef REQUESTS
#define REQUESTS	3
#endif
#define RING		2

/* An answer is a rank: NAK p lies between ACK p - 1 and ACK p. PSNs begin at 1. */
#define NAK(psn)	(2 * (psn))
#define ACK(psn)	(2 * (psn) + 1)
#define RANK(word)	((word) % 16)
#define PSN(word)	(RANK(word) / 2)
#define ack_supersedes(ack, old)	(!(old) || PSN(ack) >= PSN(old))

/* The owner's. */
byte r_psn = 1, r_ack, r_hand_overs;
/* Between the two sides. */
byte handed_ack, r_responses, s_response, s_response_ticket;
byte response_psn[REQUESTS];
bool pending[REQUESTS], ack_first[REQUESTS];
/* The send side's. */
bool s_lock, scheduled, awaits_room;
byte s_ticket;
/* The chip. A ticket is a count of descriptors. */
chan ring = [RING] of { byte, bool };
byte sdma_done;

/* The judge's: a bit for each PSN whose response has never been on the wire, and what is owed. */
byte unanswered, newest, debt;
bool in_order = true, all_sent = true;

inline wire(rank, is_response)
{
	if
	:: is_response ->
		require(in_order, !(unanswered & ((1 << PSN(rank)) - 1)));
		unanswered = unanswered & ~(1 << PSN(rank))
	:: else -> require(in_order, !(unanswered & ((1 << PSN(rank + 1)) - 1)))
	fi
}

inline pay(rank, is_response)
{
	debt = (rank >= debt && !is_response -> 0 : debt)
}

inline ipath_send_schedule()
{
	scheduled = true
}

inline ipath_ack_queue(rank)
{
	d_step {
		if
		:: rank >= newest -> newest = rank; debt = rank
		:: else
		fi;
#ifdef NO_SUPERSEDES_IN_BATCH
		r_ack = rank
#else
		r_ack = (ack_supersedes(rank, r_ack) -> rank : r_ack)
#endif
	}
}

inline ipath_responder_is_idle()
{
	clear = true;
#ifndef NO_LOOK_AT_RESPONSES
	clear = s_response == r_responses;
#endif
	clear = clear && !handed_ack;
#ifndef NO_LOOK_AT_TICKET
	old = s_response_ticket;
	clear = clear && sdma_done >= old;
#endif
}

inline hand_over()
{
	old = handed_ack;
#ifndef NO_SERIAL
	d_step { ack = ack + 16 * r_hand_overs; r_hand_overs++ }
#endif
	do
#ifndef NO_SUPERSEDES_IN_WORD
	:: !ack_supersedes(ack, old) -> break
#endif
	:: else ->
		atomic {
			if
			:: handed_ack == old -> handed_ack = ack; break
			:: else -> old = handed_ack
			fi
		}
	od;
#ifndef NO_SCHEDULE
	ipath_send_schedule()
#endif
}

inline ipath_acks_send()
{
	if
	:: r_ack ->
		d_step { ack = r_ack; r_ack = 0 }
		ipath_responder_is_idle();
		if
		:: d_step { clear -> pay(ack, false); wire(ack, false) }
		/* Even when the way is clear there may be no buffer. */
		:: hand_over()
		fi;
		atomic { ack = 0; old = 0; clear = false }
	:: else
	fi
}

inline ipath_ack_cancel(counter)
{
	d_step {
#ifndef NO_ACK_FIRST
		ack_first[counter] = ack_first[counter] || r_ack || handed_ack;
#endif
		r_ack = 0;
		handed_ack = 0
	}
}

inline publish_response()
{
	/* The request that a NAK asked for has come. */
	debt = (debt == NAK(r_psn) -> ACK(r_psn - 1) : debt);
	ipath_ack_cancel(r_responses);
	d_step {
		response_psn[r_responses] = r_psn;
		unanswered = unanswered | 1 << r_psn;
		newest = ACK(r_psn);
		r_psn++
	}
	/* respond_at_once() */
#ifdef NO_IDLE_BEFORE_RESPONDING
	clear = true;
#else
	ipath_responder_is_idle();
#endif
	if
	:: d_step { clear && !ack_first[r_responses] -> wire(ACK(r_psn - 1), true) }
#ifndef NO_SKIPPING_THE_ENTRY
		s_response = r_responses + 1;
#endif
		r_responses++
	:: d_step { pending[r_responses] = true; r_responses++ }
		ipath_send_schedule()
	fi;
	atomic { old = 0; clear = false }
}

inline ipath_response_repeat(counter)
{
	atomic { !s_lock -> s_lock = true }
	if
	:: (r_ack || handed_ack) && PSN(r_ack) < response_psn[counter] &&
	   PSN(handed_ack) < response_psn[counter] -> ipath_ack_cancel(counter)
	:: else
	fi;
	d_step {
		pending[counter] = true;
		s_response = (counter < s_response -> counter : s_response);
		s_lock = false
	}
	ipath_send_schedule()
}

active proctype owner()
{
	byte left = REQUESTS, ack, old;
	bool clear;

	do
	:: left ->
		left--;
		if
		/* A SEND or a WRITE; a READ or an atomic; a gap, or no receive. */
		:: ipath_ack_queue(ACK(r_psn)); r_psn++
		:: publish_response()
		:: ipath_ack_queue(NAK(r_psn))
		/* Duplicates: of the newest packet, of the oldest, and of a READ. */
		:: r_psn > 1 -> ipath_ack_queue(ACK(r_psn - 1))
		:: r_psn > 2 -> ipath_ack_queue(ACK(1))
		:: r_responses -> ipath_response_repeat(0)
		fi;
		if
		:: left
		:: ipath_acks_send()
		fi
	:: else -> break
	od
}

#ifdef NO_KEEPING_TO_THE_RING
#define may_use_pio	true
#else
#define may_use_pio	(sdma_done >= s_ticket)
#endif

inline ipath_egress(rank, is_response)
{
	if
	:: d_step { may_use_pio -> pay(rank, is_response); wire(rank, is_response) }
	:: d_step { len(ring) < RING -> pay(rank, is_response); ring!rank, is_response; s_ticket++ }
		if
#ifndef NO_TICKET_BEFORE_RELEASE
		:: is_response -> s_response_ticket = s_ticket
#endif
		:: else
		fi
	:: len(ring) == RING ->
		/* ipath_turn_wait() */
		awaits_room = true;
		if
#ifndef NO_SECOND_LOOK_FOR_ROOM
		:: len(ring) < RING -> ipath_send_schedule()
#endif
		:: else
		fi;
		stepped = false
	fi
}

inline next_response()
{
	d_step { pending[s_response] = false; s_response++ }
#ifdef NO_TICKET_BEFORE_RELEASE
	s_response_ticket = s_ticket
#endif
}

inline ipath_responder_send()
{
#ifndef NO_WORD_BEFORE_RING
	ack = handed_ack;
#endif
	do
	:: s_response < r_responses ->
		if
		:: ack_first[s_response] ->
			ipath_egress(ACK(response_psn[s_response] - 1), false);
			ack_first[s_response] = !stepped;
			break
		:: !ack_first[s_response] && pending[s_response] ->
			ipath_egress(ACK(response_psn[s_response]), true);
			if
			:: stepped -> next_response()
			:: else
			fi;
			break
		:: else -> next_response()
		fi
	:: else ->
#ifdef NO_WORD_BEFORE_RING
		ack = handed_ack;
#endif
		if
		:: ack -> ipath_egress(RANK(ack), false)
		:: else -> stepped = false
		fi;
#ifdef NO_COMPARE_BEFORE_CLEARING
		handed_ack = (stepped -> 0 : handed_ack);
#else
		handed_ack = (stepped && handed_ack == ack -> 0 : handed_ack);
#endif
		break
	od;
	ack = 0
}

active proctype tasklet()
{
	bool stepped;
	byte ack;

end:	do
	:: d_step { scheduled -> scheduled = false }
		d_step { !s_lock -> s_lock = true; stepped = true }
		do
		:: stepped -> ipath_responder_send()
		:: else -> break
		od;
		s_lock = false
	od
}

active proctype engine()
{
	bool is_response;
	byte rank;

end:	do
	:: d_step {
		ring?rank, is_response;
		wire(rank, is_response);
		sdma_done++;
		rank = 0;
		is_response = false;
		/* ipath_sdma_progressed() */
		scheduled = scheduled || awaits_room;
		awaits_room = false
	}
	od
}

active proctype judge()
{
	timeout -> require(all_sent, !debt && !unanswered && s_response == r_responses)
}
