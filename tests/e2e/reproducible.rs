use std::os::unix::fs::MetadataExt;

use crate::support::*;

const TARGETS: &str = r#"
[targets.plain]
kind = "executable"
sources = ["main.cu", "**/hidden.cu", "when.cpp"]
[targets.lines]
kind = "object"
sources = ["main.cu"]
nvcc-flags = ["-lineinfo"]
[targets.debug]
kind = "shared-library"
sources = ["main.cu", "when.cpp"]
nvcc-flags = ["-G", "-g"]
cxx-flags = ["-g"]
rdc = true
"#;

fn same_bytes_anywhere(cuda: &str) {
    let mut first = Project::with(cuda, "8.0", TARGETS);
    first.write(
        "half.cuh",
        "#include <cassert>\n__device__ inline float half_of(float x) { assert(x); return sinf(x) / 2; }",
    );
    first.write(
        "main.cu",
        "#include \"half.cuh\"\n__global__ void k(float *x) { *x = half_of(*x) + __TIME__[7]; }\nint main() {}",
    );
    first.write("hidden.cu", "static __device__ int v;\nstatic __global__ void quiet() { v = 1; }\nstatic void *keep __attribute__((used)) = (void *)quiet;");
    first.write("twin/hidden.cu", first.text("hidden.cu"));
    first.write("when.cpp", "const char *when = __DATE__ __TIME__ __TIMESTAMP__ __FILE__;");
    let mut second = first.clone_files();
    first.set("CUDABUILD_SANDBOX", modes().last().unwrap());
    first.realize(&[]);

    for (name, value) in [
        ("CUDABUILD_SANDBOX", "portable"),
        ("TZ", "Asia/Tokyo"),
        ("LANG", "de_DE.UTF-8"),
        ("SOURCE_DATE_EPOCH", "5"),
        ("USER", "other"),
    ] {
        second.set(name, value);
    }
    run(second.program("touch").args(["-d", "2001-02-03", "half.cuh", "main.cu", "hidden.cu", "when.cpp"])).ok();
    // In a user namespace the same files belong to another user, with no need of a second account.
    let user = if modes().len() == 2 { "unshare --map-user=4242 --map-group=4242" } else { "" };
    run(second.program("sh").args(["-c", &format!("umask 077; exec {user} \"$0\" realize"), binary()])).ok();
    assert_eq!(first.result(), second.result());
    assert_eq!(second.path("result/bin/plain").metadata().unwrap().mode() & 0o777, 0o755);

    let folder = first.home.path().file_name().unwrap().to_str().unwrap();
    for path in ["result/obj/lines/main.o", "result/lib/libdebug.so"] {
        let dump = run(first.program(cuobjdump()).args(["-all", "-ptx", path])).stdout;
        let raw = String::from_utf8_lossy(&std::fs::read(first.path(path)).unwrap()).into_owned();
        assert!(!dump.contains(folder) && !raw.contains(folder) && raw.contains("/proc/self/cwd"), "{path}");
    }
}

#[test]
#[ignore = "slow: the same with another toolkit"]
fn on_12_4() {
    same_bytes_anywhere("12.4");
}

#[test]
fn on_12_9() {
    same_bytes_anywhere("12.9");
}

#[test]
#[ignore = "slow: the same with another toolkit"]
fn on_13_0() {
    same_bytes_anywhere("13.0");
}
