// A delivery is one event that one consumer has not finished. This file has every state that it can be
// in, and all that moves it. Only this folder and db/functions/deliveries write one. The job machine
// (services/jobs/machine.ts) decides what a delivery waits for, and the functions named here store that.
//
// IT BEGINS
//
//   `publish` commits, or a timer is due           → queued                 insert_events
//   Another producer's event joins a group         → queued                 join_group
//   It comes to a consumer that has singletons     → queued                 join_singletons
//   Another producer's event has to wait, or dies  → parked, or dead        park_messages, add_dead_letters
//   A replay of an event that has no open row      → time, due now          park_messages
//
//   So another producer's event that is in no group or singleton, and never waits long, has no row.
//
//   On the Postgres transport there are no messages. A queued row is due from its commit, workers claim due rows
//   of any state (claims.ts), every wait parks, and a dead letter is stored at once. Ten claims in a row that end
//   with nothing recorded count as a trip to the DLQ.
//
// ITS STATES. Each but `closed` is "open".
//
//   queued        The transport has its message: in the outbox, in a queue or with a worker. An
//                 attempt and a short wait change nothing here.
//
//   Six states are "parked": the message has left the transport, and the row holds it. When `due_at`
//   comes, the supervisor sends a wake message, and sends another for as long as no worker takes one
//   (wakes.ts). The row stays as it is while the worker runs its job.
//
//   time          It waits for `due_at`. "Making it due" is this state, with the time now.
//   turn          An earlier event of its group is unfinished.
//   tenant        It is in its tenant's line. When the tenant has room, the first in line gets a
//                 `due_at`, and stays in this state until its job ends or has to wait again.
//   singleton     Another job of its singleton runs, or has a call in doubt. Its `due_at` is far off, and only
//                 guards against a wake that was missed.
//   person        Its job is held: nobody can tell whether its outside call happened.
//   newer_worker  No running worker can read its type or version.
//
//   dead          A dead letter. It keeps its place, so its group and its batch wait for it.
//   closed        It has ended, and the row is only a record. No message or replay opens it again.
//
// WHAT MOVES IT
//
//   From          To            When                                                   Where
//   any open      any parked    A worker takes a message of it, which has to wait      park_messages
//   queued, or    time          The supervisor stores a message of it: from a DLQ      park_messages
//   any parked                  though its job has attempts left, or about to expire
//   queued        time          A replay, or the supervisor finds it in no queue       park_messages
//   dead          time          A replay, if no worker has ever read its key           park_messages
//   any open      dead          Its job is exhausted or invalid. A parked one dies     add_dead_letters
//                               at once, a queued one when its message is collected
//                               from the DLQ. Also if SNS could not deliver it, or
//                               no consumer takes its type any more
//   any parked    dead          Three of its wake messages in a row reached the DLQ.   add_dead_letters
//                               Ones that only wait in the queue do not count
//   turn          time          It has become its group's head: the one before it      move_group_on
//                               has ended, or was corrected into another group. After
//                               an erasure under an older snapshot, groups.ts does it
//   turn          time          Its event has ended under another job                  close_deliveries
//   time          tenant        It is due for an attempt, and it has a tenant          tenant-lines.ts
//   tenant        time          Its consumer has no tenants any more                   tenant-lines.ts
//   singleton     time          No job has its singleton any more                      move_singleton_on
//   time          time, now     A later job is chosen in its place                     choose_for_singleton
//   newer_worker  time          A process that can read it starts, or a day passes     parked.ts
//   dead, and     time          A person redrives it, resumes its group, settles its   save.ts
//   any parked                  call, or gives it up so that `onGiveUp` runs. Also
//   except turn                 if it is cancelled, and a worker must close it
//   any parked    time          Its call answers late, or an erasure hands its job     save.ts
//   except turn                 over to this event
//
//   A dead letter that is parked again keeps its number, and shows as being redriven until it ends or dies again.
//
// IT ENDS, from any open state
//
//   Its job has ended, now or earlier             end_first_deliveries, close_deliveries
//   Its event is erased                           drop_events
//   Its consumer is abandoned                     removal.ts
//
//   The row is deleted in the transaction that ends the job, and its group moves on. It stays as `closed`
//   only if somebody may still ask: it has been a dead letter, or its batch counts it as given up. Retention
//   deletes that. An erasure leaves a closed row only for a batch, with nothing but IDs in it.
//
// FURTHER COPIES
//
//   A row holds one message. Rarely a second one of the event has to be stored, because its body or its
//   job differs. That gets a row with a `copy` above 0, which holds no place in a group or batch. It goes
//   through the same states, and ends with the job that it waits under. If it meets a dead letter of that
//   job and event, the two become one, and a first row that so loses its message is `queued` again.
//   A late copy that dies after its event has ended gets such a row too, if the event is ours or in a group.
//   A first row becomes a further copy if its event ends under another job than its message's.

export const WAITS = ["time", "turn", "tenant", "singleton", "person", "newer_worker"] as const;
export type WaitsFor = (typeof WAITS)[number];

/** Where a dead letter came from: the queue's DLQ, a subscription's DLQ, or a parked message whose job gave up. */
export type LetterSource = "queue" | "subscription" | "claim" | "parked";
