"""chat.py MODEL PROMPT...: holds a conversation, one turn for each prompt."""

import sys

import thinbit

if len(sys.argv) < 3:
    sys.exit(__doc__)

with thinbit.Model(sys.argv[1]) as model:
    history: list[dict[str, object]] = []
    for prompt in sys.argv[2:]:
        history.append({"role": "user", "content": prompt})
        reply = model.chat(history, max_tokens=128)
        for text in reply:
            print(text, end="", flush=True)
        print()
        print(f"{reply.usage} on {model.info.device}", file=sys.stderr)
        history.append(reply.message)
