"""Writes cases.json: what transformers' Jinja makes of each template, or null where it fails."""

import json
from pathlib import Path

from transformers.utils.chat_template_utils import _compile_jinja_template

MESSAGES = [
    {"role": "system", "content": "  Be brief.\x1c\n"},
    {"role": "user", "content": 'Straße, ΟΔΟΣ "猫" it\'s a-b\tc'},
    {"role": "assistant", "content": "<think>\nhm\n</think>\n\nyes"},
]
# Each line is an expression. The names s, u and a hold the contents of the messages.
EXPRESSIONS = r"""
'a\n\t\\n\'\"\x41\u00e9\101\d' "b" '}}{%'
none ~ None ~ true ~ False ~ missing ~ 12
'a' + ('b' if u else 'c') + ('d' if not u else 'e' if missing else 'f')
'x' if missing
[1 if u else 2, {'k': 3 if a else 4,}, (5,), [6,], (7, 8,)] | tojson
[missing is defined, missing is none, none is defined, none is none, tools is none] | tojson
[u is string, u is not string, messages is iterable, messages[0] is mapping, 1 is iterable] | tojson
[true is true, 1 is true, 0 is false, true is number, true is integer, 1 is boolean] | tojson
[1 + 2 is odd, 1 == u is string, not u is string, 6 is divisibleby 3, 6 is divisibleby(4)] | tojson
[u is eq messages[1].content, 2 is in [1, 2], 2 is gt 2, -3 is odd, -4 is even] | tojson
['ab' in 'a' + 'b', 'a' not in 'b' ~ 'c', 'role' in messages[0], 'A' in 'a' | upper] | tojson
[not 'x' in 'y', 1 in(1, 2), 1 in missing, (1 < 2) != (2 <= 2), 'a' > 'B', 2 >= 3] | tojson
[0 or 'x', '' and 'y', 1 and(2), missing or none, not(0), [] or {}] | tojson
[7 // 2, -7 // 2, -7 % 3, 7 % -3, 2 + 3 * 4 - 1, true + 1, 'ab' * 2, 2 * 'c', 'd' * -1] | tojson
[1 == true, '1' == 1, [1, [2]] == [1, [2]], {'a': 1, 'b': 2} == {'b': 2, 'a': 1}] | tojson
[missing == none, missing == other, missing != '', messages[0] == messages[1]] | tojson
[u[0], u[-1], u[4], u[99] is defined, u[2:6], u[-3:], u[::-1], u[5:1:-2], u[9:2], u[:99]] | tojson
[messages[-1].role, messages.1.role, messages[3] is defined, messages[0].name is defined] | tojson
messages[1:] + messages[:1] + messages[::2] + messages[none:-9]  | list and 'joined'
messages | tojson
[messages[:1], [], {}, none] | tojson(indent=2)
[s | trim, s.strip(), s.lstrip(), s.rstrip(), a.strip('<sey'), s.rstrip('\n'), u | trim('Sc')] | tojson
[u | upper, u | lower, u | title, u.title(), u | capitalize, u.capitalize(), u.upper()] | tojson
[u.split(), s.split(), u.split(' ', 1), s.split(none, 1), ''.split(), ''.split(',')] | tojson
a.split('</think>')[-1].lstrip('\n') ~ a.split('</think>')[0].split('<think>')[-1]
[u.startswith('St'), u.endswith(('x', 'c')), u.startswith('c'), u.removeprefix('St')] | tojson
[u.find('猫'), u.rfind('a'), u.find('?'), u.count('a'), u.removesuffix('c')] | tojson
[u.replace('a', 'A'), u.replace('a', '', 1), u | replace(' ', '_'), 'ab'.replace('', '-')] | tojson
[u | length, messages | count, messages[0] | length, missing | length] | tojson
[missing | default('x'), '' | default('x'), '' | d('x', true), none | default('x')] | tojson
[messages[0].get('role'), messages[0].get('x'), messages[0].get('x', 1)] | tojson
[messages[0].keys() | list, messages[0].values() | list, messages[0] | items | list] | tojson
messages | selectattr('role', 'equalto', 'user') | map(attribute='content') | join('|')
messages | rejectattr('role', 'in', ['user', 'tool']) | map(attribute='role') | map('upper') | join
[[0, 1, 2] | select | list, [0, 1, 2] | reject('odd') | list, messages | selectattr('x') | list] | tojson
[[1, 2] | first, [1, 2] | last, 'ab' | list, 'ab' | reverse, [1, 2] | reverse | list] | tojson
['-'.join(['a', 'b']), ' 12 ' | int, 3 | string, u | safe, [] | first is defined] | tojson
[range(3) | list, range(1, 7, 2) | list, range(3, 0, -1) | list, range(0) | list] | tojson
dict(z=1, a=2, m=3) | tojson
'a' + none
'a' + missing
'a' + 1
missing.role
missing.strip()
messages[7].role
1 // 0
1 in 'a'
'a' < 1
u.split('')
u.nothing()
raise_exception('no')
1 +
(1
1 if
'open
1 $ 2
"""
TEMPLATES = [
    "a\n  {% if u %}\n  b\n  {% endif %}\nc\n",
    "  {% if u %} x {% endif %} {{ 1 }} {% if u %}\t{% endif %}|\r\n\r\n",
    "a \n {%- if u -%} \n b \n {%+ endif +%}\nc {{- 1 -}} \n d {{ 2 }}\n {{+ 3 }}",
    "a\n  {# gone #}\nb {#- gone -#} c {#+ gone +#}\nd{##}e",
    "{% if u %}\n  {% if u %}\n\xa0{% endif %}\n\n{% endif %}{ x } {{ {'a': {'b': 1}}.a.b }}",
    "a\n {% raw %}\n{{ kept }}\n {% endraw %}\nb {%- raw -%} c {%- endraw -%} d",
    "{% if missing %}a{% elif not u %}b{% elif u is defined %}c{% else %}d{% endif %}",
    "{% for m in messages %}{{ [loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first,"
    " loop.last, loop.length, loop.previtem is defined, loop.nextitem is defined] | tojson }}{% endfor %}",
    "{% for m in messages if m.role != 'user' %}{{ loop.index }}{{ m.role }}{% endfor %}",
    "{% for m in [] %}a{% else %}b{% endfor %}{% for m in missing %}c{% endfor %}",
    "{% for k, v in messages[0].items() %}{{ k }}={{ v }};{% endfor %}{% for k in messages[0] %}{{ k }}{% endfor %}",
    "{% for i in range(6) %}{% if i == 1 %}{% continue %}{% elif i == 4 %}{% break %}{% endif %}{{ i }}{% endfor %}",
    "{% for i in 'ab' %}{% for j in 'cde' %}{{ loop.index }}{% endfor %}{{ loop.index }}{% endfor %}",
    "{% set x = 1 %}{% for i in range(3) %}{{ x }}{% set x = x + 1 %}{{ x }}{% endfor %}{{ x }}{{ i }}",
    "{% if u %}{% set x = 1 if a else 2 %}{% endif %}{{ x }}{% set messages = messages[1:] %}{{ messages[0].role }}",
    "{% set n = namespace(sum=0) %}{% for i in range(4) %}{% set n.sum = n.sum + i %}{% endfor %}{{ n.sum }}",
    "{% set x %} a{{ 1 }} {% endset %}[{{ x | trim }}]",
    "{% macro f(a, b='B', c=none) %}{{ a is defined }}{{ b }}{{ c }}{{ y }}{% endmacro %}"
    "{% set y = 'Y' %}{{ f(1) }}{{ f(c=2) }}{{ f(1, 2, 3) | lower }}",
    "{% macro down(n) %}{{ n }}{{ down(n - 1) if n }}{% endmacro %}{{ down(20) }}",
    "{% generation %}\na{% endgeneration %}b",
    "{% if missing %}{{ u | wordwrap }}{{ 1.5 }}{% endif %}unreached",
    "{% set m = messages[0] %}{% set m.role = 'x' %}",
    "{% if u %}open",
    "{% endfor %}",
    "{% for %}{% endfor %}",
    "{% include 'go.mod' %}",
    "{# open",
]


def render(source: str) -> str | None:
    names = dict(zip("sua", (m["content"] for m in MESSAGES), strict=True))
    try:
        template = _compile_jinja_template(source)
        return str(template.render(messages=MESSAGES, tools=None, **names))
    except Exception:  # noqa: BLE001
        return None


if __name__ == "__main__":
    sources = ["{{ " + line + " }}" for line in EXPRESSIONS.strip().split("\n")]
    cases = [{"source": s, "want": render(s)} for s in sources + TEMPLATES]
    text = json.dumps({"messages": MESSAGES, "cases": cases}, indent=0)
    Path(__file__).with_name("cases.json").write_text(text + "\n")
