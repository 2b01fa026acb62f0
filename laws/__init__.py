"""Each op's laws, and the wrong references that test them. Private, like every subpackage."""
