/* The C interface: a receive that is posted early, and waited for after some work.
 * Run it with `rankscope run -- example_calls`. */

#include <pthread.h>
#include <rankscope/c.h>
#include <stdio.h>
#include <unistd.h>

static int channel[2];

/* It stands for rank 1. */
static void* Send(void* unused) {
  usleep(10000);
  if (write(channel[1], "hello", 6) != 6) perror("write");
  return unused;
}

int main(void) {
  if (pipe(channel) != 0) return 1;
  rankscope_session* session = rankscope_session_open(); /* Inert unless configured. */
  const int32_t members[] = {0, 1};
  rankscope_comm* comm = rankscope_comm_create("pipe", /*id=*/1, /*rank=*/0, /*size=*/2, members);
  const rankscope_name compute = rankscope_name_of("compute");
  long received = 0;

  for (int step = 0; step < 5; ++step) {
    rankscope_set_step(step);
    pthread_t sender;
    pthread_create(&sender, NULL, Send, NULL);

    rankscope_call_start start = RANKSCOPE_CALL_START_INIT(RANKSCOPE_RECV);
    start.peer = RANKSCOPE_ANY;
    start.tag = 7;
    rankscope_call* call = rankscope_call_begin(comm, &start);

    const rankscope_scope scope = rankscope_scope_begin(compute);
    usleep(4000);
    rankscope_scope_end(scope, RANKSCOPE_OK);

    char message[64];
    rankscope_calls_wait(&call, 1, RANKSCOPE_BLOCKED); /* Only from here on is it waiting. */
    rankscope_call_result result = RANKSCOPE_CALL_RESULT_INIT;
    result.bytes = read(channel[0], message, sizeof(message));
    result.peer = 1;
    rankscope_call_end(call, &result);

    received += result.bytes;
    pthread_join(sender, NULL);
  }
  printf("received %ld bytes\n", received);
  rankscope_comm_destroy(comm);
  rankscope_session_close(session);
  return 0;
}
