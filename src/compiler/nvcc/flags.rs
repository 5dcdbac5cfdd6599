//! The flags of nvcc and of its phases. A test holds nvcc's rows to the `--help` of its releases.

use crate::compiler::flag::flags;
use crate::compiler::gcc::{GCC, LINKER, OTHER};
use crate::compiler::{Dialect, Effects};

pub static NVCC: Dialect = Dialect {
    is_nvidias: true,
    hands_on: &[(Effects::TO_COMPILER, &GCC), (Effects::TO_LINKER, &LINKER), (Effects::TO_OTHER, &OTHER)],
    flags: flags! {
        "-cuda" "--cuda": Nothing, MODE | UNCACHED;
        "-cubin" "--cubin": Nothing, MODE | ONE_ARCH;
        "-fatbin" "--fatbin": Nothing, MODE;
        "-ptx" "--ptx": Nothing, MODE | ONE_ARCH;
        "-optix-ir" "--optix-ir": Nothing, MODE | ONE_ARCH | UNCACHED;
        "-ltoir" "--ltoir": Nothing, MODE | ONE_ARCH | UNCACHED;
        "-tilebc" "--tilebc": Nothing, MODE | UNCACHED;
        "-tilecubin" "--tilecubin": Nothing, MODE | UNCACHED;
        "-tilefatbin" "--tilefatbin": Nothing, MODE | UNCACHED;
        "-E" "--preprocess": Nothing, MODE | UNCACHED;
        "-M" "--generate-dependencies": Nothing, MODE | DEPFILE | UNCACHED;
        "-MM" "--generate-nonsystem-dependencies": Nothing, MODE | DEPFILE | UNCACHED;
        "-c" "--compile": Nothing, MODE;
        "-dc" "--device-c": Nothing, MODE;
        "-dw" "--device-w": Nothing, MODE;
        "-dlink" "--device-link": Nothing, MODE | UNCACHED;
        "-link" "--link": Nothing, MODE | UNCACHED;
        "-lib" "--lib": Nothing, MODE | UNCACHED;
        "-run" "--run": Nothing, MODE | UNCACHED;

        "-apply-controls" "--apply-controls": Value, UNCACHED;
        "-dryrun" "--dryrun": Nothing, UNCACHED;
        "-v" "--verbose": Nothing, UNCACHED;
        "-v2" "--verbose2": Nothing, UNCACHED;
        "-fdevice-time-trace" "--fdevice-time-trace": Value, WHOLE_NVCC | UNCACHED;
        "-keep" "--keep": Nothing, WHOLE_NVCC | UNCACHED;
        "-keep-dir" "--keep-dir": Value, UNCACHED;
        "-save-temps" "--save-temps": Nothing, WRITES | WHOLE_NVCC | UNCACHED;
        "-clean" "--clean-targets": Nothing, UNCACHED;
        "-time" "--time": Value, WRITES | WHOLE_NVCC | UNCACHED;
        "-src-in-ptx" "--source-in-ptx": Nothing, UNCACHED;
        "-code-ls" "--list-gpu-code": Nothing, UNCACHED;
        "-arch-ls" "--list-gpu-arch": Nothing, UNCACHED;
        "-frandom-seed" "--frandom-seed": Value, TEXT | UNCACHED;
        "-h" "--help": Nothing, UNCACHED;
        "-V" "--version": Nothing, UNCACHED;

        "-MD" "--generate-dependencies-with-compile": Nothing, DEPFILE;
        "-MMD" "--generate-nonsystem-dependencies-with-compile": Nothing, DEPFILE;
        "-MF" "--dependency-output": Value, DEPFILE | TEXT;
        "-MP" "--generate-dependency-targets": Nothing, DEPFILE;
        "-o" "--output-file": Value;
        "-odir" "--output-directory": Value;
        "-ccbin" "--compiler-bindir": Value;
        "-x" "--x": Value;
        "-t" "--threads": Number;
        "-MT" "--dependency-target-name": Value, DEPFILE | TEXT;
        "-optf" "--options-file": Value, OPTIONS_FILE | LIST;

        "-include" "--pre-include": Value, INCLUDES | LIST;
        "-l" "--library": Joined, LIST;
        "-D" "--define-macro": Joined, TEXT | LIST;
        "-U" "--undefine-macro": Joined, TEXT | LIST;
        "-I" "--include-path": Joined, SEARCHES | LIST;
        "-isystem" "--system-include": Value, SEARCHES | LIST;
        "-L" "--library-path": Joined, LIST;
        "-std" "--std": Value;

        "-Xtileiras" "--tileiras-options": Value, TO_OTHER | LIST;
        "-Xcompiler" "--compiler-options": Value, TO_COMPILER | LIST;
        "-Xlinker" "--linker-options": Value, TO_LINKER | LIST;
        "-Xarchive" "--archive-options": Value, TO_OTHER | LIST;
        "-Xptxas" "--ptxas-options": Value, TO_OTHER | DEVICE_LINK | LIST;
        "-Xnvlink" "--nvlink-options": Value, TO_OTHER | DEVICE_LINK | LIST;
        "-Xnvprune" "--nvprune-options": Value, TO_OTHER | LIST;
        // `nvcc --help` leaves these out.
        "-Xfatbin" "--fatbin-options": Value, TO_OTHER | DEVICE_LINK | LIST;
        "-Xcudafe" "--cudafe-options": Value, TO_OTHER | LIST;
        "-Xcicc" "--cicc-options": Value, TO_OTHER | LIST;
        "-Xnvasm" "--nvasm-options": Value, TO_OTHER | LIST;
        "-Xnvdisasm" "--nvdisasm-options": Value, TO_OTHER | LIST;

        "-dlto" "--dlink-time-opt": Nothing, LTO;
        "-lto" "--lto": Nothing, LTO;
        "-arch" "--gpu-architecture": Value, ARCHITECTURE;
        "-code" "--gpu-code": Value, ARCHITECTURE | LIST;
        "-gencode" "--generate-code": Value, ARCHITECTURE | LIST;
        "-rdc" "--relocatable-device-code": Value;

        "-cudadevrt" "--cudadevrt": Value, DEVICE_LINK;
        "-G" "--device-debug": Nothing, DEVICE_LINK;
        "-lineinfo" "--generate-line-info": Nothing, DEVICE_LINK;
        "-opt-info" "--optimization-info": Value, DEVICE_LINK | LIST;
        "-split-compile" "--split-compile": Value, DEVICE_LINK;
        "-split-compile-extended" "--split-compile-extended": Value, DEVICE_LINK;
        "-maxrregcount" "--maxrregcount": Value, DEVICE_LINK;
        "-w" "--disable-warnings": Nothing, DEVICE_LINK;
        "-Wno-deprecated-gpu-targets" "--Wno-deprecated-gpu-targets": Nothing, DEVICE_LINK;
        "-Werror" "--Werror": Value, DEVICE_LINK | LIST;
        "-res-usage" "--resource-usage": Nothing, DEVICE_LINK;
        "-no-compress" "--no-compress": Nothing, DEVICE_LINK;
        "-compress-mode" "--compress-mode": Value, DEVICE_LINK;

        "-tile-preview" "--tile-preview": Value;
        "-arbin" "--archiver-binary": Value;
        "-cudart" "--cudart": Value;
        "-ldir" "--libdevice-directory": Value;
        "-target-dir" "--target-directory": Value;
        "-O" "--optimize": Number;
        "-Ofc" "--Ofast-compile": Optional;
        "-dopt" "--dopt": Value;
        "-ftemplate-backtrace-limit" "--ftemplate-backtrace-limit": Value;
        "-ftemplate-depth" "--ftemplate-depth": Value;
        "-stdlib" "--stdlib": Value;
        "-m" "--machine": Number;
        "-static-global-template-stub" "--static-global-template-stub": Value;
        "-device-entity-has-hidden-visibility" "--device-entity-has-hidden-visibility": Value;
        "-fmax-errors" "--fmax-errors": Value;
        "-fdevice-time-trace-granularity" "--fdevice-time-trace-granularity": Value;
        "-run-args" "--run-args": Value, LIST;
        "-idp" "--input-drive-prefix": Value;
        "-ddp" "--dependency-drive-prefix": Value;
        "-dp" "--drive-prefix": Value;
        "-e" "--entries": Value, LIST;
        "-ftz" "--ftz": Value;
        "-prec-div" "--prec-div": Value;
        "-prec-sqrt" "--prec-sqrt": Value;
        "-fmad" "--fmad": Value;
        "-default-stream" "--default-stream": Value;
        "-qpp-config" "--qpp-config": Value;
        "-diag-error" "--diag-error": Value, LIST;
        "-diag-suppress" "--diag-suppress": Value, LIST;
        "-diag-warn" "--diag-warn": Value, LIST;
        "-hls" "--host-linker-script": Optional;
        "-brief-diag" "--brief-diagnostics": Value;
        "-jtd" "--jump-table-density": Value;
        "-device-stack-protector" "--device-stack-protector": Value;
        "-sanitize" "--sanitize": Value;
        "-fdevice-sanitize" "--fdevice-sanitize": Value;
        "-dQ" "--version-ident": Value;

        "-enable-tile" "--enable-tile": Nothing, TILES;
        "-tile-only" "--tile-only": Nothing, TILES;
        "-simt-only" "--simt-only": Nothing;
        "-objtemp" "--objdir-as-tempdir": Nothing;
        "-allow-unsupported-compiler" "--allow-unsupported-compiler": Nothing;
        "-use-local-env" "--use-local-env": Nothing;
        "-force-cl-env-setup" "--force-cl-env-setup": Nothing;
        "-pg" "--profile": Nothing;
        "-g" "--debug": Nothing;
        "-gen-opt-lto" "--gen-opt-lto": Nothing;
        "-noeh" "--no-exceptions": Nothing;
        "-shared" "--shared": Nothing;
        "-nohdinitlist" "--no-host-device-initializer-list": Nothing;
        "-nohdmoveforward" "--no-host-device-move-forward": Nothing;
        "-expt-relaxed-constexpr" "--expt-relaxed-constexpr": Nothing;
        "-extended-lambda" "--extended-lambda": Nothing;
        "-expt-extended-lambda" "--expt-extended-lambda": Nothing;
        "-m64" "--m64": Nothing;
        "-forward-unknown-to-host-compiler" "--forward-unknown-to-host-compiler": Nothing;
        "-forward-unknown-to-host-linker" "--forward-unknown-to-host-linker": Nothing;
        "-forward-unknown-opts" "--forward-unknown-opts": Nothing;
        "-noprof" "--dont-use-profile": Nothing;
        "-fdevice-syntax-only" "--fdevice-syntax-only": Nothing;
        "--no-align-double": Nothing;
        "-nodlink" "--no-device-link": Nothing;
        "-use_fast_math" "--use_fast_math": Nothing;
        "-extra-device-vectorization" "--extra-device-vectorization": Nothing;
        "-prune" "--prune": Nothing;
        "-keep-device-functions" "--keep-device-functions": Nothing;
        "-restrict" "--restrict": Nothing;
        "-Wreorder" "--Wreorder": Nothing;
        "-Wdefault-stream-launch" "--Wdefault-stream-launch": Nothing;
        "-Wmissing-launch-bounds" "--Wmissing-launch-bounds": Nothing;
        "-Wext-lambda-captures-this" "--Wext-lambda-captures-this": Nothing;
        "-Wno-deprecated-declarations" "--Wno-deprecated-declarations": Nothing;
        "-Wconversion" "--Wconversion": Nothing;
        "-ewp" "--extensible-whole-program": Nothing;
        "-astoolspatch" "--compile-as-tools-patch": Nothing;
        "-err-no" "--display-error-number": Nothing;
        "-no-err-no" "--no-display-error-number": Nothing;
        "-aug-hls" "--augment-host-linker-script": Nothing;
        "-r" "--relocatable-link" "--host-relocatable-link": Nothing;
        "-reloc-ptx" "--relocatable-ptx": Nothing;
        "-concat" "--concat": Nothing;
        "-jobserver" "--jobserver": Nothing;
        "-skip-ptx-semantics-check" "--skip-ptx-semantics-check": Nothing;
        "-utf-8" "--utf-8": Nothing;
        "-safety-compat" "--safety-compatibility": Nothing;
    },
};

pub static PTXAS: Dialect = Dialect {
    is_nvidias: true,
    hands_on: &[],
    flags: flags! {
        "-g" "--device-debug": Nothing, DEBUG;
        "-lineinfo" "--generate-line-info": Nothing, DEBUG | BY_KERNEL;
        "-v" "--verbose": Nothing, BY_KERNEL;
        "-w" "--disable-warnings": Nothing, BY_KERNEL;
        "-Werror" "--warning-as-error": Nothing, BY_KERNEL;
        "-warn-spills" "--warn-on-spills": Nothing, BY_KERNEL;
        "-warn-lmem-usage" "--warn-on-local-memory-usage": Nothing, BY_KERNEL;
        "-suppress-stack-size-warning" "--suppress-stack-size-warning": Nothing, BY_KERNEL;
        "-disable-optimizer-consts" "--disable-optimizer-constants": Nothing, BY_KERNEL;
        "-no-bb-merge" "--dont-merge-basicblocks": Nothing, BY_KERNEL;
        "-m64" "--machine=64": Nothing, BY_KERNEL;
        "-arch" "--gpu-name": Value, BY_KERNEL;
        "-O" "--opt-level": Number, BY_KERNEL;
        "-Ofc" "--Ofast-compile": Value, BY_KERNEL;
        "-fmad" "--fmad": Value, BY_KERNEL;
        "-maxrregcount" "--maxrregcount": Value, BY_KERNEL;
        "-regUsageLevel" "--register-usage-level": Value, BY_KERNEL;
        "-allow-expensive-optimizations" "--allow-expensive-optimizations": Value, BY_KERNEL;
        "-dlcm" "--def-load-cache": Value, BY_KERNEL;
        "-dscm" "--def-store-cache": Value, BY_KERNEL;
        "-flcm" "--force-load-cache": Value, BY_KERNEL;
        "-fscm" "--force-store-cache": Value, BY_KERNEL;
    },
};

pub static CICC: Dialect = Dialect {
    is_nvidias: true,
    hands_on: &[],
    flags: flags! {
        "-g": Nothing, DEBUG | WHOLE_CICC | WHOLE_HEADERS;
        "-generate-line-info" "--generate-line-info" "-lineinfo": Nothing, DEBUG;
        "--device-c": Nothing, WHOLE_CICC;
        "-show-src" "-lto" "-olto" "--emit-optix-ir": Nothing, WHOLE_CICC | WHOLE_HEADERS;
        "--keep-device-functions" "--partial-link": Nothing, WHOLE_HEADERS;
    },
};
