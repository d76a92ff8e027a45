"""tfverify's checks of a TensorFlow install, a file for each subject.

The plugin knows this folder by the first words above, and each check by its `layer` mark.
"""
