/* thinbit's engine: load a model, tokenize, generate, and embed. See docs/engine-api.md.

   Strings are UTF-8, and end with a zero unless they come with a length. No call keeps a pointer
   that it was given. A struct that starts with `size` may grow: set that to its sizeof, and leave
   zero what you have no opinion on. A null pointer to options stands for all the defaults. */
#ifndef THINBIT_ENGINE_H
#define THINBIT_ENGINE_H

#include <stddef.h>
#include <stdint.h>

#include "thinbit/status.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef int32_t thinbit_token;

/* ---- Models ---------------------------------------------------------------------------------- */

/* Weights on a device, with a cache and a thread of their own. Any threads may use one at once, and
   their requests are computed together. */
typedef struct thinbit_model thinbit_model;

typedef struct thinbit_model_options {
  size_t size;
  const char* device; /* "auto", the default, "cpu", "cuda" or "cuda:N" */
  /* Positions of KV cache, which all requests share. By default the trained context, up to 32768
     and up to what the GPU has room for. */
  size_t context;
  size_t sequences;          /* requests computed at once; more wait their turn */
  size_t batch_size;         /* most tokens computed at once */
  size_t threads;            /* of the CPU; by default all */
  size_t max_vram;           /* most bytes of GPU memory to take beyond the CUDA context */
  const char* key_type;      /* of the cache: "f16", the default, "q8_0" or "q4_0" */
  const char* value_type;    /* likewise */
  const char* quant;         /* a type such as "q8_0" for a safetensors model's matrices */
  const char* q2_layout;     /* how to read GGUF type 42: "g64", "g128" or "oxibonsai" */
  const char* chat_template; /* Jinja source, in place of the model's own */
  /* Speculative decoding, which leaves the output as it is. "auto", the default, drafts with the
     `draft_model` or else the file's draft layer, if there is one, and from the request's own
     text. "ngram" does that in batches of any size, and "none" never drafts. */
  const char* drafts;
  int32_t no_draft_backoff; /* if set, drafts are checked even where they do not pay */
  const char* draft_model;  /* the path of a smaller model with the same vocabulary */
  /* The path of a GGUF model's vision encoder; a folder has its own. Images need the CPU. */
  const char* mmproj;
  size_t image_max_tokens; /* for one image, which sets its resolution */
} thinbit_model_options;

/* Only the library makes one, and later versions may add to its end. */
typedef struct thinbit_model_info {
  const char* name;
  const char* device; /* for people: "CPU (AVX2, 8 threads)" */
  /* Lines for the user, such as why the CPU is used, each with a line feed. Often empty. */
  const char* notices;
  size_t parameters;
  size_t vocabulary;
  size_t context; /* the most tokens of a prompt and its reply */
  size_t sequences;
  size_t memory_bytes; /* taken on a GPU; the most that will be, on the CPU */
  int32_t gpu;         /* the CUDA device's number, or -1 for the CPU */
  int32_t takes_images;
} thinbit_model_info;

/* `path` is a GGUF file, any shard of one, or a safetensors folder. */
THINBIT_API thinbit_status thinbit_model_load(const char* path,
                                              const thinbit_model_options* options,
                                              thinbit_model** model);

/* The model's streams go on working, and its memory is released with the last. Null is ignored. */
THINBIT_API void thinbit_model_free(thinbit_model* model);

/* The result lasts until the model is freed. */
THINBIT_API thinbit_status thinbit_model_describe(const thinbit_model* model,
                                                  const thinbit_model_info** info);

/* ---- Tokens ---------------------------------------------------------------------------------- */

/* Flags of thinbit_tokenize. */
enum {
  THINBIT_ADD_BOS = 1,      /* start with one BOS token, if the model's texts do */
  THINBIT_PARSE_CONTROL = 2 /* let a name such as "<|im_end|>" stand for its control token */
};

/* These two set their last argument to the size of the whole result. If that is more than
   `capacity`, they write no result, and fail with THINBIT_INVALID_ARGUMENT unless the buffer is
   null. */

THINBIT_API thinbit_status thinbit_tokenize(const thinbit_model* model, const char* text,
                                            size_t length, uint32_t flags, thinbit_token* tokens,
                                            size_t capacity, size_t* count);

/* Gives the tokens' bytes, which need not be whole characters, and control tokens' names. No zero
   is added. */
THINBIT_API thinbit_status thinbit_detokenize(const thinbit_model* model,
                                              const thinbit_token* tokens, size_t count, char* text,
                                              size_t capacity, size_t* length);

/* ---- Requests -------------------------------------------------------------------------------- */

/* Here zero is a value like any other: fill one with thinbit_model_sampling, then change it. */
typedef struct thinbit_sampling {
  size_t size;
  uint64_t seed;
  float temperature; /* 0 takes the likeliest token */
  int32_t top_k;     /* 0 keeps all */
  float top_p;
  float min_p;
  float repeat_penalty;
  float presence_penalty;
  float frequency_penalty;
  int32_t penalty_window; /* how many of the latest tokens the penalties count */
  float top_n_sigma;      /* 0 or less keeps all */
  float typical_p;        /* 0 or 1 keeps all */
  float xtc_probability;
  float xtc_threshold;
  float dry_multiplier; /* 0 turns DRY off */
  float dry_base;
  int32_t dry_allowed_length;
  int32_t dry_window; /* how many of the latest tokens DRY searches */
} thinbit_sampling;

/* Fills all but `size` with the model's defaults, and a new random seed. */
THINBIT_API thinbit_status thinbit_model_sampling(const thinbit_model* model,
                                                  thinbit_sampling* sampling);

typedef struct thinbit_token_value {
  thinbit_token token;
  float value;
} thinbit_token_value;

typedef struct thinbit_reply_options {
  size_t size;
  size_t max_tokens;                /* by default, until the context is full */
  const thinbit_sampling* sampling; /* by default, what thinbit_model_sampling gives */
  const char* const* stop;          /* the reply's text ends before the first of these */
  size_t stop_count;
  const thinbit_token_value* logit_bias;
  size_t logit_bias_count;
  int32_t logprobs;   /* if set, each token comes with log probabilities */
  int32_t ignore_eos; /* if set, end-of-generation tokens do not end the reply */
} thinbit_reply_options;

typedef struct thinbit_tool_call {
  const char* id; /* may be null */
  const char* name;
  const char* arguments; /* a JSON object */
} thinbit_tool_call;

/* All but the role may be null. Whatever a message holds is text, never a control token. */
typedef struct thinbit_message {
  const char* role; /* "system", "developer", "user", "assistant" or "tool" */
  const char* content;
  const char* reasoning;               /* an assistant's */
  const thinbit_tool_call* tool_calls; /* an assistant's */
  size_t tool_call_count;
  const char* tool_call_id; /* a tool's: the call that it answers */
} thinbit_message;

typedef struct thinbit_tool {
  const char* name;
  const char* description; /* may be null */
  const char* parameters;  /* a JSON schema, or null for none */
  int32_t strict;          /* if set, the arguments always follow the schema */
} thinbit_tool;

typedef struct thinbit_image {
  const void* file; /* the bytes of a JPEG, PNG or WebP file */
  size_t length;
  size_t message; /* the index of the user's or tool's message that holds it */
  size_t offset;  /* the bytes of that message's content that come before it */
} thinbit_image;

typedef struct thinbit_conversation {
  size_t size;
  const thinbit_message* messages;
  size_t message_count;
  const thinbit_tool* tools;
  size_t tool_count;
  const char* tool_choice; /* "auto", the default, "none" or "required" */
  const char* tool_name;   /* with "required", the one tool to call */
  /* The reply's text follows this schema. A keyword that cannot be enforced is refused. */
  const char* json_schema;
  const char* reasoning_effort;   /* "none", "minimal", "low", "medium", "high", "xhigh" or "max" */
  size_t reasoning_budget;        /* most tokens of reasoning */
  const char* template_variables; /* a JSON object */
  int32_t single_tool_call;       /* if set, a reply ends with its first call */
  int32_t continue_last_message;  /* if set, the reply continues a last message of the assistant */
  const thinbit_image* images;
  size_t image_count;
} thinbit_conversation;

/* A request, which is computed whether or not anyone waits. One thread at a time may read it. */
typedef struct thinbit_stream thinbit_stream;

/* These three queue a request and return. Past 4096 waiting ones they fail with THINBIT_BUSY. What
   a prompt shares with earlier ones is taken from the cache. */

/* Starts the assistant's next message. */
THINBIT_API thinbit_status thinbit_chat(thinbit_model* model,
                                        const thinbit_conversation* conversation,
                                        const thinbit_reply_options* options,
                                        thinbit_stream** stream);

/* Starts to continue the tokens, with no template. */
THINBIT_API thinbit_status thinbit_complete(thinbit_model* model, const thinbit_token* tokens,
                                            size_t count, const thinbit_reply_options* options,
                                            thinbit_stream** stream);

/* Starts to compute the logits that follow the tokens: one THINBIT_EVENT_LOGITS, then the end. */
THINBIT_API thinbit_status thinbit_logits(thinbit_model* model, const thinbit_token* tokens,
                                          size_t count, thinbit_stream** stream);

/* ---- Streams --------------------------------------------------------------------------------- */

/* Later versions may add kinds: skip those that you do not know. */
typedef enum thinbit_event_kind {
  THINBIT_EVENT_TIMEOUT = 0,        /* nothing came in time */
  THINBIT_EVENT_END = 1,            /* with `stop_reason`; every later call gives it again */
  THINBIT_EVENT_TOKEN = 2,          /* a token was drawn; any text that it completes follows */
  THINBIT_EVENT_TEXT = 3,           /* more of the reply */
  THINBIT_EVENT_REASONING = 4,      /* more of the reasoning */
  THINBIT_EVENT_TOOL_CALL = 5,      /* a call begins; `text` is the tool's name */
  THINBIT_EVENT_TOOL_ARGUMENTS = 6, /* more JSON of the call that began last */
  THINBIT_EVENT_LOGITS = 7,
  THINBIT_EVENT_WARNING = 8, /* `text` is a line for the user */
  THINBIT_EVENT_MAX = 0x7fffffff
} thinbit_event_kind;

typedef enum thinbit_stop_reason {
  THINBIT_STOP_NONE = 0, /* of any event but the end */
  THINBIT_STOP_END_OF_TURN = 1,
  THINBIT_STOP_STRING = 2, /* `text` says which */
  THINBIT_STOP_TOOL_CALLS = 3,
  THINBIT_STOP_MAX_TOKENS = 4,
  THINBIT_STOP_CONTEXT_FULL = 5,
  THINBIT_STOP_CANCELLED = 6,
  THINBIT_STOP_MAX = 0x7fffffff
} thinbit_stop_reason;

/* Only the library makes one, and later versions may add to its end. */
typedef struct thinbit_event {
  thinbit_event_kind kind;
  thinbit_stop_reason stop_reason;
  const char* text; /* whole characters, and then a zero; never null */
  size_t length;    /* of `text`, which a model may put zeros in */

  thinbit_token token; /* of THINBIT_EVENT_TOKEN, as are the next three if they were asked for */
  float logprob;
  const thinbit_token_value* top_logprobs; /* up to 20, the likeliest first */
  size_t top_logprob_count;

  const float* logits; /* of THINBIT_EVENT_LOGITS: one for each token of the vocabulary */
  size_t logit_count;

  /* Of every event: the counts so far. */
  size_t prompt_tokens;
  size_t cached_tokens; /* of those, the ones that did not have to be computed */
  size_t generated_tokens;
  size_t drafted_tokens;  /* guesses that were checked */
  size_t accepted_tokens; /* of those, the ones that saved a step */
} thinbit_event;

#define THINBIT_FOREVER (-1)

/* Waits for the next event, which lasts until the stream is next read or freed. If the request has
   failed, so does this, once the events before the failure have been read. */
THINBIT_API thinbit_status thinbit_stream_next(thinbit_stream* stream, int32_t timeout_ms,
                                               const thinbit_event** event);

/* Stops the work, drops the unread events, and wakes a reader with the end. Any thread may call it
   until the stream is freed, but no signal handler. Null is ignored. */
THINBIT_API void thinbit_stream_cancel(thinbit_stream* stream);

/* Cancels it too. Null is ignored. */
THINBIT_API void thinbit_stream_free(thinbit_stream* stream);

/* ---- Embeddings and reranking ---------------------------------------------------------------- */

/* An embedding model or a reranker. Any threads may use one at once. */
typedef struct thinbit_embedder thinbit_embedder;

typedef struct thinbit_embedder_options {
  size_t size;
  const char* pooling; /* "mean", "cls" or "last", in place of what the model's files say */
  size_t context;      /* most tokens of an input; by default the model's limit, up to 8192 */
  size_t threads;      /* by default all */
  const char* quant;   /* a type such as "q8_0" for a safetensors model's matrices */
  const char* device;  /* as for a model. One that does not fit the GPU runs on the CPU */
  size_t max_vram;     /* as for a model */
} thinbit_embedder_options;

/* Only the library makes one, and later versions may add to its end. */
typedef struct thinbit_embedder_info {
  size_t dimensions;
  size_t context; /* a longer input is refused, never cut */
  int32_t ranks;  /* set for a reranker */
  const char* device;
  const char* notices; /* as for a model */
} thinbit_embedder_info;

THINBIT_API thinbit_status thinbit_embedder_load(const char* path,
                                                 const thinbit_embedder_options* options,
                                                 thinbit_embedder** embedder);

/* No thread may be using it. Null is ignored. */
THINBIT_API void thinbit_embedder_free(thinbit_embedder* embedder);

/* The result lasts until the embedder is freed. */
THINBIT_API thinbit_status thinbit_embedder_describe(const thinbit_embedder* embedder,
                                                     const thinbit_embedder_info** info);

/* Waits, and writes `dimensions` floats for each text. With fewer than the model has, a vector is
   cut before it is normalised. */
THINBIT_API thinbit_status thinbit_embed(thinbit_embedder* embedder, const char* const* texts,
                                         size_t count, size_t dimensions, float* vectors);

/* Waits, and writes a logit for each document: the higher, the more relevant. */
THINBIT_API thinbit_status thinbit_rerank(thinbit_embedder* embedder, const char* query,
                                          const char* const* documents, size_t count,
                                          float* scores);

#ifdef __cplusplus
}
#endif

#endif
