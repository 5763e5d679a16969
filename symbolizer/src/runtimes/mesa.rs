//! Mesa's software renderers, llvmpipe and lavapipe, which any program may load.

use super::name::JitName;
use super::runtime::Runtime;

pub(super) static MESA: Runtime = Runtime {
    libraries: &[
        "swrast_dri.so",
        "kms_swrast_dri.so",
        "libgallium",
        "libvulkan_lvp.so",
        "libOSMesa.so",
    ],
    split_unmistakable: split,
    ..Runtime::new(
        "Mesa llvmpipe",
        "rebuild Mesa with -Dc_args=-DPROFILE -Dcpp_args=-DPROFILE, and set PERF_BUILDID_DIR=.",
    )
};

/// Mesa names code for its stage, and not for its shader, so that its cache can reuse it.
fn split(name: &str) -> Option<JitName<'_>> {
    let (stage, _) = name.split_once("_variant")?;
    let is_stage = matches!(stage, "fs" | "cs" | "cs_co") || stage.starts_with("draw_llvm_");
    is_stage.then(|| JitName::new(name).shared_if(true))
}

#[cfg(test)]
#[test]
fn names_are_split() {
    super::testing::assert_splits(
        None,
        &[
            ("fs_variant_whole", "fs_variant_whole||||shared"),
            ("draw_llvm_vs_variant", "draw_llvm_vs_variant||||shared"),
            ("setup_variant_0", "setup_variant_0|||"),
            ("parse_variant", "parse_variant|||"),
        ],
    );
}
