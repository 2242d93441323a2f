/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Two receive contexts (port/context.c), a QP that one of them owns, and a verb
 * that modifies, resets or destroys the QP or deregisters a region. Packets arrive
 * at context 0. If context 1 owns the QP, they are forwarded until it hands the QP
 * on. Inlines are named after the driver's functions. Each NO_ macro takes one step
 * out. Spin's memory is sequentially consistent.
 *
 *   one_owner   No two batches or calls of a context run at once.
 *   exclusive   Neither side uses the QP's fields while the verb writes them.
 *   in_order    The QP gets its packets in the order of their arrival.
 *   alive       Nothing uses a QP or a region that has been freed.
 *   all_served  In the end no work waits, and the contexts are free and armed.
 */
#include "require.pml"

#define PACKETS		2

#define RX_OWNED	1
#define RX_AGAIN	2
#define RX_DISARMED	4

mtype = { RESET, RTS, ERR, MODIFY, EMPTY, DESTROY, DEREGISTER };

/* To save states, each verb meets only what can conflict with it. */
mtype job;
#define STOPS		(job == RESET || job == DESTROY)

/* The chip's queue for context 0, and the contexts. */
byte arrived;
bool armed = true, raised, must_arm;
byte rx_state[2];
bool poll_scheduled[2], flush_wanted[2];
mtype call[2];
chan forwarded = [PACKETS] of { byte };

mtype state = RTS;
byte owner;
bool qp_linked = true, region_linked = true, applied;
byte users = 1;
bool s_lock, scheduled, running, timer;

/* The judge's. */
byte batches[2], taken, last;
bool writing, qp_freed, region_freed, verb_returned;
bool one_owner = true, exclusive = true, in_order = true, alive = true, all_served = true;

inline lock()
{
	d_step { !s_lock -> s_lock = true }
}

inline use_qp()
{
	d_step { require(alive, !qp_freed); require(exclusive, !writing) }
}

inline write_fields()
{
	writing = true;
	writing = false
}

inline use_region()
{
	if
	:: job != DEREGISTER
#ifdef NO_REFERENCE
	:: job == DEREGISTER && region_linked -> require(alive, !region_freed)
#else
	:: d_step { job == DEREGISTER && region_linked && users -> users++ }
		d_step { require(alive, !region_freed); users-- }
#endif
	:: !region_linked
	fi
}

inline claim_context(c, news)
{
	d_step {
#ifdef NO_OWNER_BIT
		mine = true;
#else
		mine = !(rx_state[c] & RX_OWNED);
#endif
		rx_state[c] = rx_state[c] | RX_OWNED | news;
		batches[c] = batches[c] + mine;
		require(one_owner, batches[c] <= 1)
	}
}

inline irq_poll_sched(c)
{
	if
	:: d_step { mine -> poll_scheduled[c] = true; mine = false }
	:: else
	fi
}

inline let_go(c)
{
	d_step {
#ifdef NO_LOOK_AT_AGAIN
		mine = false;
#else
		mine = (rx_state[c] & RX_AGAIN) != 0;
#endif
		rx_state[c] = rx_state[c] & ~RX_OWNED;
		batches[c]--
	}
	irq_poll_sched(c)
}

inline kick_context(c)
{
	d_step {
		mine = !(rx_state[c] & (RX_OWNED | RX_AGAIN));
		rx_state[c] = rx_state[c] | RX_AGAIN
	}
	irq_poll_sched(c)
}

/* A request may schedule the tasklet, as a READ does. */
inline receive_packet()
{
	if
#ifndef NO_LOOK_AT_STATE_IN_OWNER
	:: state != RTS
#endif
	:: else ->
		d_step { require(in_order, packet > last); last = packet }
		use_region();
		d_step { use_qp(); scheduled = scheduled || STOPS }
	fi
}

/* In context 0. */
inline ipath_rx_deliver()
{
	if
	:: d_step { owner == 0 -> require(alive, !qp_freed) }
		receive_packet()
	:: d_step { owner == 1 -> require(alive, !qp_freed) }
		if
#ifdef NO_SECOND_LOOK_AT_OWNER
		:: forwarded!packet; kick_context(1)
#else
		:: atomic { owner == 1 -> forwarded!packet }; kick_context(1)
		:: owner == 0 -> receive_packet()
#endif
		fi
	fi
}

inline hand_on()
{
	d_step {
		!s_lock -> require(alive, !qp_freed);
#ifdef NO_WAIT_FOR_FORWARDED
		owner = (state != ERR -> 0 : owner)
#else
		owner = (state != ERR && len(forwarded) == 0 -> 0 : owner)
#endif
	}
}

inline apply_change(c, what)
{
#ifndef NO_SEND_LOCK
	lock();
#endif
#ifdef NO_CHECK_OF_OWNER
	applied = true;
#else
	applied = owner == c;
#endif
	if
	:: applied && what == MODIFY -> write_fields()
	:: applied && what == RESET ->
		state = RESET;
#ifndef NO_CANCEL_FLUSH
		flush_wanted[c] = false
#endif
	:: else
	fi;
#ifndef NO_SEND_LOCK
	s_lock = false
#endif
}

/* With a budget of one. */
inline run_batch(c)
{
	d_step {
		must_arm = must_arm || (rx_state[c] & RX_DISARMED);
		rx_state[c] = rx_state[c] & ~(RX_AGAIN | RX_DISARMED)
	}
	if
	:: d_step { !c && arrived -> arrived--; taken++; packet = taken; must_arm = true }
		if
		:: qp_linked -> ipath_rx_deliver()
		:: else
		fi
	:: atomic { c && nempty(forwarded) -> forwarded?packet }
		if
		:: qp_linked && owner == 1 -> receive_packet(); hand_on()
		:: qp_linked && owner == 0 -> require(in_order, false)
		:: else
		fi
	:: d_step { flush_wanted[c] -> flush_wanted[c] = false; packet = 1 }
		use_qp()
	:: d_step { !(c -> len(forwarded) : arrived) && !flush_wanted[c] -> skip }
		/* Arming a context whose queue is not empty raises its interrupt. */
		d_step {
			raised = raised || (!c && must_arm && arrived);
			armed = (!c && must_arm -> !arrived : armed);
			must_arm = must_arm && c
		}
	fi;

	if
	:: call[c] == EMPTY -> call[c] = 0
	:: call[c] == MODIFY || call[c] == RESET -> apply_change(c, call[c]); call[c] = 0
	:: else
	fi;
#ifndef NO_AGAIN_WHILE_BUSY
	d_step { rx_state[c] = rx_state[c] | (packet -> RX_AGAIN : 0) }
#endif
	packet = 0;
	let_go(c)
}

active proctype ipath_rx_interrupt()
{
	byte packet, left = PACKETS;
	bool mine;

end:	do
	:: d_step { job && left > STOPS -> left--; arrived++; raised = raised || armed; armed = false }
	:: d_step { raised -> raised = false }
		claim_context(0, RX_AGAIN | RX_DISARMED);
		if
		:: mine -> run_batch(0)
		:: else
		fi
	od
}

active [2] proctype poll_context()
{
	byte packet, own = _pid % 2;
	bool mine;

end:	do
	:: poll_scheduled[own] ->
#ifndef NO_COMPLETE_BEFORE_CLAIMING
		poll_scheduled[own] = false;
#endif
		claim_context(own, RX_AGAIN);
		if
		:: mine -> run_batch(own)
		:: else
		fi;
#ifdef NO_COMPLETE_BEFORE_CLAIMING
		poll_scheduled[own] = false
#endif
	od
}

/* The send loop sets the timer, which fires once, or fails the QP. */
active proctype run_tasklet()
{
	bool mine, fired;

end:	do
	:: d_step { timer && !fired -> fired = true; require(alive, !qp_freed); scheduled = true }
	:: d_step { scheduled -> scheduled = false; running = true }
		d_step { !s_lock -> s_lock = true; use_qp() }
		if
#ifndef NO_LOOK_AT_STATE_IN_TASKLET
		:: state == RESET
#endif
		:: else ->
			if
			:: timer = STOPS
			:: STOPS && state == RTS -> state = ERR; flush_wanted[owner] = true; kick_context(owner)
			fi
		fi;
		d_step { s_lock = false; running = false; require(alive, !qp_freed) }
	od
}

inline hand_to_owner(c, what)
{
	call[c] = what;
#ifndef NO_KICK_FOR_CALL
	kick_context(c);
#endif
	!call[c]
}

/* The first choice is all that PREEMPT_RT has. */
inline make_change(what)
{
	applied = false;
	do
	:: !applied ->
		context = owner;
		if
		:: hand_to_owner(context, what)
#ifdef NO_CALL
		:: apply_change(context, what)
#endif
		:: claim_context(context, 0);
			if
			:: mine -> apply_change(context, what); let_go(context)
			:: else -> hand_to_owner(context, what)
			fi
		fi
	:: else -> break
	od;
	context = 0
}

inline ipath_qp_reset()
{
	make_change(RESET);

	/* ipath_send_stop() */
#ifndef NO_STOP_TIMER
	timer = false;
#endif
#ifndef NO_KILL_TASKLET
	!scheduled && !running;
#endif

	/* forget() */
	lock();
	write_fields();
	s_lock = false
}

inline synchronize_one(c)
{
	if
	:: rx_state[c] & RX_OWNED -> hand_to_owner(c, EMPTY)
	:: else
	fi
}

active proctype verb()
{
	byte context;
	bool mine;

	/* Either is the owner, and the QP may be sending. */
	atomic {
		if
		:: owner = 0
		:: owner = 1
		fi;
		if
		:: job = MODIFY
		:: job = RESET
		:: job = DESTROY
		:: job = DEREGISTER
		fi;
		scheduled = job != DEREGISTER
	}
	if
	:: job == MODIFY -> make_change(MODIFY)
	:: job == RESET -> ipath_qp_reset()
	:: job == DESTROY ->
#ifndef NO_UNLINK
		qp_linked = false;
#endif
		ipath_qp_reset();
#ifndef NO_SYNCHRONIZE
		synchronize_one(0);
		synchronize_one(1);
#endif
		d_step { qp_freed = true; require(alive, !timer) }
	:: job == DEREGISTER ->
		region_linked = false;
		users--;
#ifndef NO_WAIT_FOR_USERS
		!users;
#endif
		region_freed = true
	fi;
	verb_returned = true
}

active proctype judge()
{
	timeout -> require(all_served, verb_returned && !arrived && len(forwarded) == 0 && armed &&
			   !flush_wanted[0] && !flush_wanted[1] && !rx_state[0] && !rx_state[1])
}
