from pathlib import Path

import numpy as np

from tfverify.inputs import text


def test_text_reads_the_same_however_it_was_saved():
    book = "one two three é\n\nfour <unk>\n" * 400
    Path("a.txt").write_text(book, "utf-8")
    Path("b.txt").write_bytes(book.replace("\n", "\r\n").encode("utf-16"))

    plain, windows = (text.read_corpus(Path(name)) for name in ("a.txt", "b.txt"))

    assert plain.vocabulary == 7 and len(plain.training) + len(plain.validation) == 3200
    np.testing.assert_array_equal(plain.training, windows.training)
