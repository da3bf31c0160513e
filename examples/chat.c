/* chat MODEL PROMPT: streams a model's answer. */
#include <stdio.h>
#include <thinbit/engine.h>

static thinbit_status print_reply(thinbit_stream* stream) {
  for (;;) {
    const thinbit_event* event;
    const thinbit_status status = thinbit_stream_next(stream, THINBIT_FOREVER, &event);
    if (status != THINBIT_OK || event->kind == THINBIT_EVENT_END) return status;
    if (event->kind == THINBIT_EVENT_TEXT) fwrite(event->text, 1, event->length, stdout);
    fflush(stdout);
  }
}

int main(int argc, char** argv) {
  if (argc != 3) {
    fprintf(stderr, "usage: %s MODEL PROMPT\n", argv[0]);
    return 2;
  }
  const thinbit_message question = {.role = "user", .content = argv[2]};
  const thinbit_conversation conversation = {
      .size = sizeof conversation, .messages = &question, .message_count = 1};
  const thinbit_reply_options options = {.size = sizeof options, .max_tokens = 128};

  thinbit_model* model = NULL;
  thinbit_stream* stream = NULL;
  thinbit_status status = thinbit_model_load(argv[1], NULL, &model);
  if (status == THINBIT_OK) status = thinbit_chat(model, &conversation, &options, &stream);
  if (status == THINBIT_OK) status = print_reply(stream);
  if (status == THINBIT_OK) {
    putchar('\n');
  } else {
    fprintf(stderr, "error: %s\n", thinbit_last_error());
  }
  thinbit_stream_free(stream);
  thinbit_model_free(model);
  return status == THINBIT_OK ? 0 : 1;
}
