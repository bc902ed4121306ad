"""Reads {"templates", "messages"} as JSON, and prints each template's prompt from transformers.

The prompt is null where transformers refuses the template or the conversation.
"""

import json
import sys

from jinja2 import TemplateError
from transformers.utils.chat_template_utils import render_jinja_template


def prompt(template: str, messages: list[dict[str, str]]) -> str | None:
    """What apply_chat_template gives."""
    try:
        prompts, _ = render_jinja_template(
            [messages],
            chat_template=template,
            add_generation_prompt=True,
            bos_token="<s>",
            eos_token="</s>",
        )
    except (TemplateError, TypeError):
        return None
    return str(prompts[0])


job = json.load(sys.stdin)
json.dump([prompt(template, job["messages"]) for template in job["templates"]], sys.stdout)
