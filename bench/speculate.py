#!/usr/bin/env python3
"""Measure speculative decoding on real text. Needs only the standard library, and real weights.

    speculate.py MODEL                               look-up from the context
    speculate.py MODEL -- -md SMALL.gguf             flags after -- replace "--spec-type ngram"

Two servers, with and without drafts, take turns at the same greedy requests. The exit status is 1
if two replies part anywhere but at a near tie.
"""

import argparse
import statistics
import sys
from dataclasses import dataclass
from typing import Any

from server_process import Server, split_arguments

Body = dict[str, Any]

CHAT = "/v1/chat/completions"
# Between log probabilities. A GPU rounds differently in batches of other sizes.
NEAR_TIE = 0.15

PASSAGE = """\
The ferry to the island leaves at seven, when the harbour is still grey and the gulls have not yet \
found the fishing boats. Most of the passengers are teachers and nurses, who make the crossing \
every day and no longer look at the water. They drink tea from paper cups, mark homework, and talk \
about the price of diesel. In winter the captain takes the longer way round the sandbank, which \
adds twenty minutes to the trip, and nobody complains, because everyone remembers the morning when \
an earlier captain did not. The island itself has one shop, one school and eleven miles of road. \
Visitors who come for a weekend often ask how anyone can live there, and those who stay for a \
month often ask how much a cottage costs."""

CODE = '''\
def load_orders(path):
    """Reads one order from each line of a file."""
    orders = []
    with open(path, encoding="utf-8") as file:
        for line in file:
            name, price, count = line.strip().split(";")
            orders.append({"name": name, "price": float(price), "count": int(count)})
    return orders


def total_cost(orders, discount=0.0):
    """Adds up the orders and takes off the discount."""
    total = 0.0
    for order in orders:
        total += order["price"] * order["count"]
    return round(total * (1.0 - discount), 2)


def largest_order(orders):
    """Finds the order that costs the most."""
    return max(orders, key=lambda order: order["price"] * order["count"])
'''

EDIT = f"```python\n{CODE}```\n\nRewrite this code with load_orders renamed to read_orders."
REPEAT = f"Repeat the following text exactly, word for word.\n\n{PASSAGE}"
PROSE = "Write a long story about a lighthouse keeper who finds a map."


def request(prompt: str, **fields: object) -> Body:
    return {"messages": [{"role": "user", "content": prompt}], "temperature": 0, **fields}


REQUESTS = {
    "edit": request(EDIT),
    "repeat": request(REPEAT),
    # Without a penalty a small model falls into loops, which would flatter the look-up.
    "prose": request(PROSE, repeat_penalty=1.2),
}


@dataclass
class Reply:
    text: str
    tokens: int
    tokens_per_second: float
    drafted: int
    accepted: int


def ask(server: Server, body: Body) -> Reply:
    answer = server.json(CHAT, body)
    timings = answer["timings"]
    return Reply(
        answer["choices"][0]["message"]["content"] or "",
        timings["predicted_n"],
        timings["predicted_per_second"],
        timings.get("draft_n", 0),
        timings.get("draft_n_accepted", 0),
    )


def parts_at_near_tie(steps: list[Any], text: str) -> bool:
    """Whether `text` leaves the plain reply, whose log probabilities these are, at a near tie."""
    rest = text.encode()
    rivals_fit = []
    for step in steps:
        chosen = bytes(step["bytes"])
        rivals_fit.append(
            any(
                rest.startswith(bytes(rival["bytes"]))
                for rival in step["top_logprobs"][1:]
                if step["logprob"] - rival["logprob"] < NEAR_TIE
            )
        )
        if not rest.startswith(chosen):
            break
        rest = rest[len(chosen) :]
    # If one token begins with the other, the texts part a step after the tokens do.
    return any(rivals_fit[-2:])


def compare(plain: Server, body: Body, pairs: list[tuple[Reply, Reply]]) -> str:
    others = {drafted.text for usual, drafted in pairs if drafted.text != usual.text}
    if not others:
        return "equal"
    answer = plain.json(CHAT, body | {"logprobs": True, "top_logprobs": 5})
    steps = answer["choices"][0]["logprobs"]["content"]
    return "near tie" if all(parts_at_near_tie(steps, text) for text in others) else "DIFFERENT"


def measure(plain: Server, drafting: Server, name: str, tokens: int, repeats: int) -> bool:
    """Prints a row of the table. The first pair of replies only warms the servers up."""
    body = REQUESTS[name] | {"max_tokens": tokens}
    pairs = [(ask(plain, body), ask(drafting, body)) for _ in range(repeats + 1)]
    del pairs[0]
    usual, drafted = zip(*pairs, strict=True)
    speed_up = statistics.median(b.tokens_per_second / a.tokens_per_second for a, b in pairs)
    checked = sum(reply.drafted for reply in drafted)
    accepted = sum(reply.accepted for reply in drafted)
    output = compare(plain, body, pairs)
    cells = [
        name,
        str(usual[0].tokens),
        *(f"{statistics.median(r.tokens_per_second for r in s):.1f}" for s in (usual, drafted)),
        f"{speed_up:.2f}",
        f"{accepted / checked:.0%} of {checked}" if checked else "none drafted",
        output,
    ]
    print("|", " | ".join(cells), "|", flush=True)
    return output != "DIFFERENT"


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("model")
    add("--program", default="build/thinbit")
    add("--device", default="auto")
    add("--threads", type=int, help="of each server")
    add("--tokens", type=int, default=256, help="most in a reply")
    add("--repeats", type=int, default=5)
    ours, server_flags = split_arguments()
    args = parser.parse_args(ours)
    if args.tokens < 2 or args.repeats < 1:
        parser.error("a speed takes at least 2 tokens and 1 repeat")

    shared = ["-m", args.model, "--device", args.device, "-np", 1, "-c", 2048 + args.tokens]
    shared += ["--reasoning", "off", *(["-t", args.threads] if args.threads else [])]
    drafts = server_flags or ["--spec-type", "ngram"]
    with (
        Server(args.program, *shared, "--spec-type", "none") as plain,
        Server(args.program, *shared, *drafts) as drafting,
    ):
        print(drafting.log())
        print("| Prompt | Tokens | Plain | With drafts | Speed-up | Accepted | Output |")
        print("|---|---|---|---|---|---|---|")
        same = [measure(plain, drafting, name, args.tokens, args.repeats) for name in REQUESTS]
    return int(not all(same))


if __name__ == "__main__":
    sys.exit(main())
