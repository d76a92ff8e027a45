pytest_plugins = ["tfverify.plugin"]
