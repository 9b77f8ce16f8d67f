//! Selects vector instructions at run time, since the static program targets any x86-64.

/// Runs `function`, compiled for AVX2 if the CPU has it. Only code that is inlined into it gains.
#[inline(always)]
pub fn run_vectorized<T>(function: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn run_with_avx2<T>(function: impl FnOnce() -> T) -> T {
            function()
        }
        // SAFETY: the CPU has AVX2.
        return unsafe { run_with_avx2(function) };
    }
    function()
}
