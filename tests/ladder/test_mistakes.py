"""Each mistake gets its file, its line and what to write instead. `#!` marks the line."""

import builtins
import keyword
import re
import sys
from pathlib import Path
from textwrap import indent
from types import SimpleNamespace

import pytest

import rankone.ladder
from rankone.ladder import check, learner, watch

IMPORTS = "import collections, itertools, math\nimport numpy as np\nfrom rankone.ladder import *\n"
HEAD = "def multiply(m, n, k, a, b, c):\n"
EACH = "for j in loop(n):\n for i in loop(m):\n"
DOT = "for p in loop(k):\n c[i, j] += a[i, p] * b[p, j]\n"
TERM = "a[i, p] * b[p, j]"


def rung(body, before=""):
    """A file that runs `body` for each i and j."""
    return IMPORTS + before + HEAD + indent(EACH + indent(body, "  "), " ")


@pytest.fixture
def told(tmp_path, monkeypatch):
    """What the learner's process would report, without the time that starting one takes."""
    monkeypatch.setattr(check, "SHAPES", [(1, 1, 1), (3, 4, 5)])
    monkeypatch.setattr(learner.signal, "signal", lambda *_: None)
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setitem(sys.modules, "learners_rung", None)
    for name, fresh in vars(watch.Notes()).items():
        monkeypatch.setattr(watch.notes, name, fresh)

    def tell(source):
        path, sent = tmp_path / "mine.py", []
        path.write_text(source, encoding="utf-8")
        learner._work(path, learner._explain, SimpleNamespace(send=sent.append))
        return sent[-1]

    return tell


IN_THE_LOOPS = [
    # Python names that change in a loop or a branch.
    (
        f"s = 0.0\nfor p in loop(k):\n s += {TERM} #!\nc[i, j] += s",
        f"`Variable(0.0)` before the loop, and write `s.set(s + {TERM})`",
    ),
    (
        f"s = Variable(0.0)\nfor p in loop(k):\n s = s + {TERM} #!\nc[i, j] += s",
        f"Write `s.set(s + {TERM})`",
    ),
    (f"s = c[i, j]\nfor p in loop(k):\n s += {TERM} #!\n c[i, j] = s", "`s.set("),
    (f"s = [0.0]\nfor p in loop(k):\n s[0] += {TERM} #!\nc[i, j] += s[0]", "`s[0].set("),
    (f"s = {{0: c[i, j]}}\nfor p in loop(k):\n s[0] += {TERM} #!\n c[i, j] = s[0]", "`s[0].set("),
    (f"p = 0\nfor _ in loop(k):\n c[i, j] += {TERM}\n p += 1 #!", "`p.set(p + 1)`"),
    (f"p = 0\nfor _ in blocks(k, 1):\n c[i, j] += {TERM}\n p = p + 1 #!", "`Variable(0)`"),
    (
        "x = b.address(0, j)\nfor p in loop(k):\n c[i, j] += a[i, p] * x[0]\n x += 1 #!",
        "`Cursor(...)` before the loop, and write `x.advance(count)`",
    ),
    (
        "x = Cursor(b.address(0, j))\nfor p in loop(k):\n c[i, j] += a[i, p] * x[0]\n x += 1 #!",
        "Write `x.advance(count)`",
    ),
    (
        "x = b.at(0, j)\nfor p in loop(k):\n c[i, j] += a[i, p] * x[0, 0]\n x = x.at(1, 0) #!",
        "`a.at(i, p)`",
    ),
    ("with when(k > 256):\n k = 2 #!\n" + DOT, "`k.set(2)`"),
    ("with when(k > 0):\n x = k\nwith otherwise():\n x = 0 #!\nk = x\n" + DOT, "`x.set(0)`"),
    # Values that outlive their block.
    (f"for p in loop(k):\n x = {TERM}\nc[i, j] += x #!", "Make a `Variable` before"),
    ("for p in loop(k):\n pass\nc[i, j] += a[i, p] #!", "`p` gets its value in the loop on line 7"),
    ("with when(k > 0):\n x = a[i, 0]\nc[i, j] += x #!", "in the branch"),
    (f"x = []\nfor p in loop(k):\n x.append({TERM})\nc[i, j] += sum(x) #!", "`Variable`"),
    (
        "x = collections.deque()\nfor p in loop(k):\n x.append(a[i, p]) #!\nc[i, j] = x.pop()",
        "`Variable`",
    ),
    ("with buffer(4) as x:\n pass\nx.prefetch() #!", "freed"),
    # Jumps.
    (DOT + " break #!", "`break` acts once"),
    (DOT + " return #!", "`return` acts once"),
    (DOT + " with when(p > 9):\n  break #!", "`with when(...):`"),
    ("with when(k == 0):\n continue #!\n" + DOT, "`continue` acts once"),
    ("with when(k == 0):\n return #!\n" + DOT, "`return` acts once"),
    # Blocks that aren't opened as blocks.
    (f"c[i, j] += sum({TERM} for p in loop(k)) #!", "`s.set(s + x)`"),
    (f"c[i, j] += sum([{TERM} for p in loop(k)]) #!", "`s.set(s + x)`"),
    (f"for p, _ in enumerate(loop(k)): #!\n c[i, j] += {TERM}", "`for p in loop(k):`"),
    ("for p, q in zip(loop(k), loop(k)): #!\n pass", "`for p in loop(k):`"),
    ("for p, q in itertools.product(loop(k), loop(k)): #!\n c[p, q] = 0", "one such statement"),
    ("for p in reversed(loop(k)): #!\n pass", "`for p in loop(k):`"),
    ("with loop(k) as p: #!\n pass", "`for p in loop(k):`"),
    ("if when(k > 9): #!\n c[i, j] = 0.0\n" + DOT, "`with when(x < y):`"),
    ("with when(k > 9):\n pass\nwith otherwise: #!\n pass", "`with otherwise():`"),
    ("with otherwise(): #!\n pass", "right after a `when`"),
    ("x = buffer(4) #!\nx[0] = 0.0", "`with buffer(count) as p:`"),
    ("for p in loop(k):\n multiply_add(a[i, p], b[p, j], c[i, j]) #!", "drops it"),
    # Python's own control flow.
    ("for p in range(k): pass #!", "`for p in loop(k):`"),
    (f"c[i, j] += sum({TERM} for p in range(0, k, 1)) #!", "`for p in loop(k):`"),
    ("for p in k: pass #!", "`for p in loop(k):`"),
    ("if k > 3: #!\n pass", "`with when(x < y):`"),
    ("if k: #!\n x = 1 and 2", "`with when(x < y):`"),
    ("p = 0\nwhile p < k: #!\n p += 1", "`for p in loop(start, stop, step):`"),
    ("with when(i < m and j < n): pass #!", "`with when((i < m) & (j < n)):`"),
    ("with when(0 < i < m): pass #!", "`with when((i < m) & (j < n)):`"),
    ("with when(i < m & j < n): pass #!", "in parentheses"),
    ("with when(not i < m): pass #!", "`~`"),
    ("x = 1.0 if k > 3 else 2.0 #!", "`v.set(x)`"),
    ("assert m % 4 == 0 #!", "`TILE = 4, 4, 4`"),
    ("with when(k % 2): pass #!", "`with when(x != 0):`"),
    # Python's own functions.
    ("x = min(k, 256) #!", "`minimum(x, y)`"),
    ("x = max( #!\n k, 256)", "`maximum(x, y)`"),
    ("x = sum(a.address(i, 0)) #!", "`s = Variable(0.0)`"),
    ("x = len(a) #!", "`a` is m×k"),
    ("x = int(k) #!", "`//`"),
    ("x = float(k) #!", "`i.to(F64)`"),
    ("x = divmod(k, 4) #!", "`x // y`"),
    ("x = all([i < m, j < n]) #!", "`&`"),
    ("x = math.sqrt(a[i, j]) #!", "`multiply_add`"),
    ("x = np.sqrt(a[i, j]) #!", "`multiply_add`"),
    ("x = np.minimum(k, 256) #!", "`minimum`"),
    ("x = np.dot(a, b) #!", "one element at a time"),
    ("x = np.zeros((m, n)) #!", "`with buffer(count) as p:`"),
    ("x = [0.0] * k #!", "`with buffer(count) as p:`"),
    ("x = [0.0][i] #!", "`range` to unroll"),
    ("x = {0: 0.0}[i] #!", "`range` to unroll"),
    ("x = np.zeros(4)\nx[0] = a[i, j] #!", "list of `Variable`s"),
    # Matrices and pointers.
    ("x = a[i][j] #!", "`a[i, j]`"),
    ("c[i][j] = 0.0 #!", "`a[i, j]`"),
    ("x = a[i, :] #!", "no slices"),
    ("c[i : i + 4, j] = 0.0 #!", "no slices"),
    ("x = a(i, j) #!", "`a[i, j]`"),
    ("c += a @ b #!", "`a[i, j]`"),
    ("x, y = a.shape #!", "`a` is m×k"),
    ("x = a[0.5, j] #!", "An index must be an `Int`"),
    ("x = Matrix(a, 4) #!", "`Matrix(a.address(i, j), ld)`"),
    ("x = a.address(i, j)[0:4] #!", "`(p + i).load(w)`"),
    ("x = a.address(i, j) - 1 #!", "`p + -i`"),
    ("x = i + a.address(i, j) #!", "`p + i`"),
    ("x = a.address(i, j) - a.address(0, 0) #!", "A pointer only moves"),
    ("a.address(i, j).advance(1) #!", "`Cursor(pointer)`"),
    ("x = a[i, j].load(4) #!", "`a.address(i, j).load(...)`"),
    ("c.address(i, j).store(0.0) #!", "`p[0] = 0.0`"),
    ("c[i, j].set(0.0) #!", "`c[i, j] = x`"),
    # Types.
    ("s = Variable(0)\ns.set(s + a[i, j]) #!", "`Variable(0.0)`, not `Variable(0)`"),
    ("s = Variable(0.0)\ns.set(a.address(i, j).load(2)) #!", "`Variable(constant("),
    ("c[i, j] = a.address(i, j).load(2) #!", "`c.address(i, j).store(x)`"),
    ("x = a.address(i, j).load(2) * a[i, j].broadcast(4) #!", "differ in width"),
    ("x = a.address(i, j).load(2)[0] #!", "`x.lane(i)`"),
    ("x = a.address(i, j).load(2).lane(2) #!", "`x.lane(3)`"),
    ("x = a.address(i, j).load(2).lane(i) #!", "Python integers"),
    ("x = a.address(i, j).load(k) #!", "Python integers"),
    ("x = a.address(i, j).load(4 / 2) #!", "Python integers"),
    ("x = math.ceil(m / 4) #!", "`(m + 3) // 4`"),
    ("x = m * 0.5 #!", "`//`"),
    ("x = a[i, j] ** 2 #!", "`x * x`"),
    ("x = Int(0) #!", "`Variable(0)`"),
    ("for p in loop(0, k, 4 / 2): pass #!", "`//`"),
    ("for p in loop(range(4)): pass #!", "must be an `Int`"),
    ("for p in loop(0, k, 0): pass #!", "never end"),
    ("for p in loop(k, unroll=0): pass #!", "`loop(k, unroll=4)`"),
    ("for p in blocks(k, 0): pass #!", "`blocks(k, 256)`"),
    ("for p in blocks(k, 4):\n x = a[i, p] #!", "An index must be"),
    ("with buffer(1e3): pass #!", "must be an `Int`"),
    # Routines.
    ("@routine\ndef f(a):\n return a[0, 0]\nc[i, j] += f(a) #!", "can't return a value"),
    ("@routine\ndef f(a):\n a[0, 0] = a[0, k]\nf(c) #!", "value in `k`"),
    ("@routine\ndef f(x):\n pass\nf([a, b]) #!", "not a list"),
    ("@routine\ndef f(s):\n s.set(1.0) #!\nf(Variable(0.0))", "in the routine that changes it"),
    ("@routine\ndef f():\n with buffer(4): pass #!\nf()", "Open it in `multiply`"),
    ("@routine\ndef f(x, y):\n pass\nf(k) #!", "missing 1 required positional argument: 'y'"),
    # What has nothing to do with the vocabulary keeps Python's words.
    ("x = range(4.0) #!", "TypeError: 'float' object"),
    ("x = [k][4] #!", "IndexError: list index out of range"),
    ("x = sums #!", "NameError: name 'sums'"),
]
FILES = [
    *((rung(body), words) for body, words in IN_THE_LOOPS),
    ("\ndef multiply(a, b, c): #!\n pass", "`def multiply(m, n, k, a, b, c):`"),
    (rung(DOT).replace("m, n, k, a, b, c):", "m, n, k, b, a, c): #!"), "another order"),
    ("\ndef multiply(m, n, k, a, b, c) #!\n pass", "SyntaxError: expected ':'"),
    (HEAD + "pass #!", "IndentationError"),
    (HEAD + " for i in loop(m): pass #!", "`from rankone.ladder import loop`"),
    ("\nfrom rankone import loop #!", "come from `rankone.ladder`"),
    ("\nfrom rankone.ladder import fma #!", "`multiply_add`"),
    (rung(DOT, "TILE = 4 #!\n"), "`TILE = 4, 4`"),
    (rung(DOT, "def tile(): #!\n return lanes() / 2, 4\n"), "positive integers"),
    (rung(DOT, "TILE = lanes(), 4 #!\n"), "`def tile():`"),
    (rung(DOT, "raise SystemExit(3) #!\n"), "SystemExit: 3"),
]


def marked(source):
    return next((n, x.strip()) for n, x in enumerate(source.splitlines(), 1) if "#!" in x)


@pytest.mark.parametrize(("source", "words"), FILES, ids=[marked(x)[1] for x, _ in FILES])
def test_a_mistake_gets_its_line_and_what_to_write(told, source, words):
    failure = told(source)
    assert isinstance(failure, learner.Failure)
    _, advice, quoted, *_ = str(failure).splitlines()
    number, line = marked(source)
    assert (advice.partition(" ")[0], quoted.strip()) == (f"mine.py:{number}:", line)
    assert words in advice
    known = {*rankone.ladder.__all__, *dir(builtins), *keyword.kwlist, "multiply", "tile"}
    called = re.findall(r"(?<![.\w])(\w+)\(", " ".join(re.findall("`(.*?)`", advice)))
    assert set(called) <= known


RIGHT = [
    DOT,
    f"for p in loop(k - 1, -1, -1):\n c[i, j] += {TERM}",
    f"for p in loop(k - 1, -1, -1, unroll=3):\n c[i, j] += {TERM}",
    f"for p in loop(k):\n x = a[i, p]\nfor p in loop(k):\n x = {TERM}\n c[i, j] += x",
    f"x = [0.0]\nfor p in loop(k):\n x[0] = {TERM}\n c[i, j] += x[0]",
    f"x = []\nfor p in loop(k):\n x.append({TERM})\n c[i, j] += x[-1]",
    f"r = 5\nfor p in loop(k):\n for r in range(9):\n  c[i, j] += {TERM}\n  break",
    f"for p in loop(k):\n w = 1\nfor p in loop(0, k, w):\n c[i, j] += {TERM}",
    f"w = 0\nwith buffer(1) as x:\n w = 1\n x[0] = 0.0\n for p in loop(k):\n  x[0] += {TERM}\n"
    " c[i, j] += x[0]\nassert w",
    f"for p in loop(maximum(k, 0)):\n c[i, j] += {TERM}",
]


@pytest.mark.parametrize("body", RIGHT)
def test_sound_code_raises_no_doubt(told, body):
    assert told(rung(body)).name == "mine.py"
    assert watch.notes.doubts == {}


@pytest.mark.parametrize("number", range(17))
def test_our_own_rungs_raise_no_doubt(told, number):
    source = Path(rankone.ladder.rungs[number].module.__file__).read_text(encoding="utf-8")
    assert told(source).title == rankone.ladder.rungs[number].title
    assert watch.notes.doubts == {}


def test_a_right_rung_may_count_in_python_as_it_unrolls(told):
    body = (
        "sums, turn = [Variable(0.0), Variable(0.0)], 0\nfor p in loop(k, unroll=2):\n"
        f" sums[turn % 2].set(sums[turn % 2] + {TERM})\n turn += 1\nc[i, j] += sum(sums)"
    )
    assert told(rung(body)).name == "mine.py"


def test_a_mistake_in_a_file_beside_the_rung_names_that_file(told, tmp_path):
    (tmp_path / "my_kernel.py").write_text("def dot(k):\n    return min(k, 4)\n")
    failure = told(rung("dot(k)", "from my_kernel import dot\n"))
    del sys.modules["my_kernel"]
    assert "\nmy_kernel.py:2: `min`" in str(failure)


@pytest.mark.parametrize("index", ["i + 1, j", "i, j"])
def test_stepping_past_the_edge_suggests_a_tile(told, index):
    body = f"for p in loop(0, k, 2):\n c[{index}] += a[i, p + 1]"
    assert "`TILE = mr, nr, kr`" in str(told(rung(DOT + body)))
