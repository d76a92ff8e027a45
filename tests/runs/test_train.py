from pathlib import Path


def test_train_mnist_falls_back_on_the_bundled_digits(command, scripted_python, script):
    options = ("train", "mnist", "--device=cpu", "--offline", f"--python={scripted_python}")

    done = command(*options, "--html=page.html", "--report=report.json")

    assert done.status == 0 and "the bound is 5.0%" in done.out
    assert "tfverify fetch mnist" in done.err and "minibatch error" in done.err
    assert "MNIST validation error" in Path("page.html").read_text()
    assert command(*options, "--epochs=1").status == 11
    script(faults="training=wrong")
    assert command(*options).status == 1
