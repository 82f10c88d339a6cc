import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from gateway.library import document

WHOLE = "Tidy logs: rotate and zip"


@pytest.mark.anyio
@pytest.mark.parametrize(
    "content",
    [
        "---\nname: tidy\ndescription: Tidy logs: rotate and zip\n---\nBody",
        "---\ndescription: Tidy logs:\n  rotate\n  and zip\nname: tidy\n---\n",
        "---\ndescription: Tidy logs: rotate\nand zip\n---\n",
        "---\nargument-hint: [file] [mode]\ndescription: Tidy logs: rotate and zip\n---",
        "---\ndescription: >-\n  Tidy logs: rotate\n  and zip\nlicense: MIT\n---\n",
        "\ufeff---\r\ndescription: >-\r\n  Tidy logs: rotate\r\n  and zip\r\n---\r\nBody\r\n",
        "---\ndescription: | # kept\n\tTidy logs: rotate and zip\n# gone\n---\n",
        '\n--- \n  name: other\n  Description : "Tidy logs: rotate\\u0020and zip" # why\n---\n',
        "---\nmetadata:\n  description: Not this\ndescription:\n  Tidy logs: rotate and zip  # why\n...\n",
        "---\nname: something-else\n---\n# Tidy logs\n\nrotate\nand zip\n\nMore.",
        "Tidy logs: rotate and zip\n\nThere is no front matter.\n\n---\n",
    ],
)
async def test_a_skill_is_indexed_by_its_folder_with_its_whole_description(library, content):
    (library.skills / "tidy").mkdir(parents=True)
    (library.skills / "tidy/SKILL.md").write_bytes(content.encode())
    assert [(found["id"], found["description"]) for found in await library.results("zip")] == [("tidy", WHOLE)]


@pytest.mark.parametrize("written", ["Fix bug #12 in C#", '"Quoted" and then more', "[Beta] {x} *bold* & @me", "1.10"])
def test_what_yaml_would_misread_stays_as_it_was_typed(tmp_path, written):
    (path := tmp_path / "SKILL.md").write_text(f"---\ndescription: {written}\n---\n")
    assert document.load(str(path)).description == written


def test_whatever_a_yaml_library_writes_is_read_back(tmp_path):
    path = tmp_path / "SKILL.md"
    word = st.text(st.sampled_from("abé日:#'\"\\>|-[{,&*!%"), min_size=1, max_size=8)

    @given(st.lists(word, min_size=1, max_size=12), st.sampled_from([None, '"', "'", ">", "|"]), st.booleans())
    def check(words, style, unescaped):
        fields = {"name": "x", "description": " ".join(words), "tags": ["a"]}
        written = yaml.safe_dump(fields, default_style=style, allow_unicode=unescaped, width=20)
        path.write_text(f"---\n{written}---\nBody", "utf-8")
        assert document.load(str(path)).description == fields["description"]

    check()
