"""Reads folders and chats as JSON, and prints apply_chat_template's ids: null where it fails."""

import json
import sys
from typing import Any

import jinja2
import transformers


def encode(tokenizer: Any, chat: list[dict[str, str]], prompt: bool) -> Any:
    try:
        return tokenizer.apply_chat_template(
            chat, add_generation_prompt=prompt, return_dict=False
        )
    except jinja2.TemplateError:
        return None


if __name__ == "__main__":
    request = json.load(sys.stdin)
    answers = []
    for folder in request["folders"]:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        answers.append(
            [[encode(tokenizer, c, p) for p in (False, True)] for c in request["chats"]]
        )
    json.dump(answers, sys.stdout)
