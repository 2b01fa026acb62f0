"""Written by scripts/derive_elementary.py, which says what each is. Do not edit."""

LOG2_E = float.fromhex("0x1.71547652b82fep+0")
SQRT_HALF = float.fromhex("0x1.6a09e667f3bcdp-1")
LN_2 = (
    float.fromhex("0x1.62e42fefa3a00p-1"),
    float.fromhex("-0x1.0ca86c3898d00p-49"),
)
INVERSE_PI = (
    (
        float.fromhex("0x0.0p+0"),
        (
            float.fromhex("0x1.45f306e000000p-2"),
            float.fromhex("-0x1.b1bbead000000p-33"),
            float.fromhex("-0x1.80f62a1000000p-63"),
            float.fromhex("0x1.1f534ddc0db63p-93"),
        ),
    ),
    (
        float.fromhex("0x1.0000000000000p+50"),
        (
            float.fromhex("-0x1.1b1bbeb000000p-29"),
            float.fromhex("0x1.4fe13ac000000p-60"),
            float.fromhex("-0x1.7056591000000p-92"),
            float.fromhex("-0x1.f924eb53361dep-124"),
        ),
    ),
    (
        float.fromhex("0x1.0000000000000p+76"),
        (
            float.fromhex("-0x1.5ac07b1000000p-54"),
            float.fromhex("-0x1.4170566000000p-84"),
            float.fromhex("0x1.bb81b6c000000p-114"),
            float.fromhex("0x1.4acc9e21c8210p-144"),
        ),
    ),
    (
        float.fromhex("0x1.0000000000000p+102"),
        (
            float.fromhex("-0x1.505c159000000p-82"),
            float.fromhex("-0x1.911f925000000p-112"),
            float.fromhex("0x1.4acc9e2000000p-144"),
            float.fromhex("0x1.c820ff28b1d5fp-176"),
        ),
    ),
)
POLYNOMIALS = {
    "exp": (
        float.fromhex("0x1.0000000000006p+0"),
        float.fromhex("0x1.0000000000001p-1"),
        float.fromhex("0x1.5555555550d7cp-3"),
        float.fromhex("0x1.5555555553d64p-5"),
        float.fromhex("0x1.11111123c1457p-7"),
        float.fromhex("0x1.6c16c1788b646p-10"),
        float.fromhex("0x1.a01994bfc90dep-13"),
        float.fromhex("0x1.a019b90eefe8ep-16"),
        float.fromhex("0x1.72e111e4b5775p-19"),
        float.fromhex("0x1.2891834686c7ep-22"),
    ),
    "exp2": (
        float.fromhex("0x1.62e42fefa39efp-1"),
        float.fromhex("0x1.ebfbdff82c598p-3"),
        float.fromhex("0x1.c6b08d704a0c2p-5"),
        float.fromhex("0x1.3b2ab6fba1ddap-7"),
        float.fromhex("0x1.5d87fe78a5276p-10"),
        float.fromhex("0x1.430913096fd9fp-13"),
        float.fromhex("0x1.ffcbfc670dcd4p-17"),
        float.fromhex("0x1.62bfd47773353p-20"),
        float.fromhex("0x1.b524fae627834p-24"),
        float.fromhex("0x1.e6063f7217bc6p-28"),
        float.fromhex("0x1.e9d3fe3952179p-32"),
    ),
    "tanh": (
        float.fromhex("0x1.0000000000000p+0"),
        float.fromhex("0x1.0000000000005p-1"),
        float.fromhex("0x1.5555555555557p-3"),
        float.fromhex("0x1.55555555520a7p-5"),
        float.fromhex("0x1.11111111100dcp-7"),
        float.fromhex("0x1.6c16c17f45e48p-10"),
        float.fromhex("0x1.a01a01abe78f9p-13"),
        float.fromhex("0x1.a019a6635643cp-16"),
        float.fromhex("0x1.71de0232f4775p-19"),
        float.fromhex("0x1.28a2c810d05b6p-22"),
        float.fromhex("0x1.af4de6a36d4fcp-26"),
    ),
    "log": (
        float.fromhex("0x1.0000000000001p+1"),
        float.fromhex("0x1.5555555552d4ap-1"),
        float.fromhex("0x1.999999a43650ep-2"),
        float.fromhex("0x1.249240b79e996p-2"),
        float.fromhex("0x1.c722cd66db5e4p-3"),
        float.fromhex("0x1.73231117055a2p-3"),
        float.fromhex("0x1.58d69524af400p-3"),
    ),
    "log2": (
        float.fromhex("0x1.71547652b82ffp+1"),
        float.fromhex("0x1.ec709dc39ca38p-1"),
        float.fromhex("0x1.2776c516a1723p-1"),
        float.fromhex("0x1.a617567fdb085p-2"),
        float.fromhex("0x1.484fa9ece19e1p-2"),
        float.fromhex("0x1.0bb7ff56f033bp-2"),
        float.fromhex("0x1.f17f12c5263a3p-3"),
    ),
    "sin": (
        float.fromhex("0x1.0190000000000p+0"),
        float.fromhex("0x1.8faf3383c4eddp+1"),
        float.fromhex("-0x1.48ba2b7e66651p+2"),
        float.fromhex("0x1.4470d628baf90p+1"),
        float.fromhex("-0x1.30f64c0f4a802p-1"),
        float.fromhex("0x1.4e6da92a54f46p-4"),
        float.fromhex("-0x1.e0192544223acp-8"),
        float.fromhex("0x1.e5fba2bb70849p-12"),
        float.fromhex("-0x1.6d2fc3ef544eep-16"),
        float.fromhex("0x1.98be21b437f66p-21"),
    ),
    "cos": (
        float.fromhex("0x1.0130000000000p+0"),
        float.fromhex("0x1.9044640d72d92p+1"),
        float.fromhex("-0x1.4934df98d6668p+2"),
        float.fromhex("0x1.44e9f0a99140dp+1"),
        float.fromhex("-0x1.3168213ea811fp-1"),
        float.fromhex("0x1.4eea7e0d01680p-4"),
        float.fromhex("-0x1.e0cc59e87d8c8p-8"),
        float.fromhex("0x1.e6b10b06e902ap-12"),
        float.fromhex("-0x1.6db84554d280bp-16"),
        float.fromhex("0x1.995c6b427cde2p-21"),
    ),
}
