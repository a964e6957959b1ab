import shlex
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from optconform.reports.masking import mask


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("pkg @ file:///x.whl#token=ABC", "pkg @ file:///x.whl#token=****"),
        ("--with 'pkg @ https://me:p@ss@host/x.whl' -v", "--with 'pkg @ https://****@host/x.whl' -v"),
        ("git+https://TOKEN@host/a.git@v1#egg=a", "git+https://****@host/a.git@v1#egg=a"),
        ("'https://host/x.whl?sig=a%2B&se=1#sha256=ff'", "'https://host/x.whl?sig=****&se=****#sha256=ff'"),
        ("https://host/x.whl?token=a&ref=main", "https://host/x.whl?token=****&ref=main"),
        ("python t.py --hub_token abc --lr 0.1", "python t.py --hub_token **** --lr 0.1"),
        ("python t.py --fp16 --api-key=abc -v", "python t.py --fp16 --api-key=**** -v"),
        ("python t.py --password 'a b' wandb.apiKey=c", "python t.py --password '****' wandb.apiKey=****"),
        ("python t.py '--password=a b' -v", "python t.py '--password=****' -v"),
        ("HF_TOKEN=abc python t.py", "HF_TOKEN=**** python t.py"),
        ("python t.py hf_" + "a1" * 17, "python t.py ****"),
    ],
)
def test_secrets_are_masked(text, masked):
    assert mask(text) == masked == mask(masked)


@pytest.mark.parametrize(
    "text",
    [
        "git+ssh://git@host/a.git@main#subdirectory=b",
        "python t.py --tokenizer bert --max-tokens 512 --pad_token x --key loss --use_auth_token True",
        "python t.py --use-token --lr 0.1",
        "optax==0.2.3",
    ],
)
def test_ordinary_arguments_stay(text):
    assert mask(text) == text


def test_a_secret_is_masked_where_a_message_repeats_it():
    assert mask("401 for hunter22", ["a @ https://me:hunter22@host/a.whl"]) == "401 for ****"


@given(st.text(string.ascii_letters + string.digits + " !$%&*+/:=?@^_~", max_size=20))
def test_no_part_of_a_password_is_left(rest):
    for arguments in (["--password", "Ω" + rest + "Ω"], ["--password=Ω" + rest + "Ω"]):
        assert "Ω" not in mask(shlex.join(["python", "t.py", *arguments]))
