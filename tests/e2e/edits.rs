//! Seeded random edits of real sources, each of which must give the bytes and the warnings of a clean build.

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::support::*;

/// From candle's crate, each with its kind of target.
pub const SOURCES: [(&str, &str); 4] =
    [("moe/moe_gguf.cu", "object"), ("mmvq_gguf.cu", "object"), ("reduce.cu", "ptx"), ("conv.cu", "cubin")];

/// What the edits need to find in every source: two functions that can trade places.
const MOVABLE: [&str; 2] = [
    "static __device__ __noinline__ float moved_a(float a) { return a * 3; }",
    "extern \"C\" __global__ void moved_b(float *x) { *x = 4; }",
];

pub struct Editor {
    random: TestRng,
    pub lines: Vec<String>,
    count: usize,
}

impl Editor {
    fn below(&mut self, end: usize) -> usize {
        self.random.next_u32() as usize % end
    }

    fn one_of<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices[self.below(choices.len())]
    }

    /// A random line that passes `test`, and that does not go on from a macro's.
    fn line(&mut self, test: impl Fn(&str) -> bool) -> usize {
        let is_free = |at: &usize| *at == 0 || !self.lines[at - 1].trim_end().ends_with('\\');
        let found: Vec<usize> = (0..self.lines.len()).filter(is_free).filter(|at| test(&self.lines[*at])).collect();
        found[self.below(found.len())]
    }

    /// A place between two definitions: after a line that closes one, or at the top.
    fn top_level(&mut self) -> usize {
        self.line(|line| line == "}" || line == "// TOP") + 1
    }

    pub fn text(&self) -> String {
        self.lines.join("\n") + "\n"
    }

    pub fn edit(&mut self) -> &'static str {
        self.count += 1;
        let n = self.count;
        let (kind, at, text) = match self.below(14) {
            0 | 1 => ("comment", self.line(|_| true), self.one_of(&["// Why.", "", "\n\n// Two.", "  "]).to_owned()),
            2 | 3 => {
                let text = self.one_of(&[
                    "int host_N(int a) { return a + N; }",
                    "static int unused_N() { int local; return N; }",
                    "struct Host_N { virtual int f() { return [] { return N; }(); } }; Host_N host_N;",
                    "int line_N() { return __LINE__; }",
                    "const char *raw_N = R\"(\n  N\n)\";",
                ]);
                ("host code", self.top_level(), text.replace("_N", &format!("_{n}")).replace(" N", &format!(" {n}")))
            }
            4 => {
                let text = self.one_of(&[
                    "__device__ inline int idle_N() { return 1; }",
                    "__device__ int variable_N = 2;",
                    "__global__ void kernel_N(int *x) { int unused; *x = __LINE__; }",
                    "__global__ void kernel_N(float *x) { *x = __shfl_xor_sync(~0u, *x, 3, 8); }",
                    "__global__ void kernel_N(int *x) { extern __shared__ int own_N[]; own_N[*x] = 1; printf(\"k_N\"); }",
                    "template <int N> __global__ void made_N(double *x) { *x = pow(*x, N + 0.5); } void *use_N = (void *)made_N<2>;",
                ]);
                ("device definition", self.top_level(), text.replace("_N", &format!("_{n}")))
            }
            5 | 6 => {
                let at = self.line(|line| line.starts_with(' ') && line.contains("threadIdx.") && line.ends_with(';'));
                self.lines[at] = self.lines[at].replacen("threadIdx.", &format!("{} + threadIdx.", n % 3), 1);
                return "device statement";
            }
            7 | 8 => return self.change_attribute(),
            9 | 10 => return self.change_number(),
            11 | 12 => {
                let at = self.line(|line| line.starts_with(' ') && line.contains("threadIdx.") && line.ends_with(';'));
                let text = self.one_of(&[
                    "printf(\"at N\");",
                    "__syncthreads();",
                    "if (clock() == N) __trap();",
                    "assert(clock() != N);",
                ]);
                ("added statement", at + 1, text.replace('N', &n.to_string()))
            }
            _ => {
                let function = self.one_of(&MOVABLE);
                self.lines.retain(|line| line != function);
                ("moved function", self.top_level(), function.to_owned())
            }
        };
        self.lines.insert(at, text);
        kind
    }

    /// Doubles what an indented line accumulates, which is mostly in a function that only some kernels use.
    fn change_number(&mut self) -> &'static str {
        let is_sum = |line: &str| line.starts_with(' ') && line.contains(" += ") && line.ends_with(';');
        if !self.lines.iter().any(|line| is_sum(line)) {
            return self.edit();
        }
        let at = self.line(is_sum);
        self.lines[at] = self.lines[at].replacen(" += ", " += 2 * ", 1);
        "operand"
    }

    fn change_attribute(&mut self) -> &'static str {
        let changes = [
            ("__restrict__", "/* restrict */"),
            ("/* restrict */", "__restrict__"),
            ("__forceinline__", "__noinline__"),
            ("#pragma unroll", "// unroll"),
            ("__global__ void kernel_", "__global__ void __maxnreg__(64) kernel_"),
            ("__global__ void kernel_", "__global__ void __launch_bounds__(128) kernel_"),
        ];
        let places: Vec<_> = (0..self.lines.len()).flat_map(|at| changes.map(|change| (at, change))).collect();
        let places: Vec<_> = places.into_iter().filter(|(at, (old, _))| self.lines[*at].contains(old)).collect();
        if places.is_empty() {
            return self.edit();
        }
        let (at, (old, new)) = places[self.below(places.len())];
        self.lines[at] = self.lines[at].replacen(old, new, 1);
        "attribute"
    }
}

/// Gives a project the headers of one of `SOURCES`.
pub fn start_editing(project: &Project, seed: u8, path: &str) -> Editor {
    let candle = Project::example("candle-kernels").fetched("inputs/candle").canonicalize().unwrap().join("src");
    for header in std::fs::read_dir(candle.join(path).parent().unwrap()).unwrap().flatten() {
        if header.path().extension().is_some_and(|end| end == "cuh") {
            project.write(header.file_name(), std::fs::read(header.path()).unwrap());
        }
    }
    let source = std::fs::read_to_string(candle.join(path)).unwrap();
    // A tenth of the heavy file is enough.
    let source = if path == "mmvq_gguf.cu" { lighten(&source) } else { source };
    let lines = ["#include <cassert>", "#include <cstdio>", MOVABLE[0], "// TOP", MOVABLE[1]]
        .into_iter()
        .chain(source.lines())
        .map(str::to_owned)
        .collect();
    Editor { random: TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]), lines, count: 0 }
}

/// Returns how many of the edits ran no whole `cicc`, how many no whole `ptxas`, and how many no host compile.
fn edit_at_random(seed: u8, (path, kind): (&str, &str), edits: usize) -> [usize; 3] {
    let more = if seed % 3 == 1 { "'-lineinfo'" } else { "" };
    let flags = format!("nvcc-flags = ['-std=c++17', '-O3', '--expt-relaxed-constexpr', {more}]");
    let mut project = Project::single(kind, &flags, "");
    project.set("CUDABUILD_REUSE_DEVICE_CODE", "always");
    let mut editor = start_editing(&project, seed, path);
    let mut skipped = [0; 3];
    for round in 0..=edits {
        // An edit that does not compile is taken back, and another is made.
        let (edit, ran) = loop {
            let before = editor.lines.clone();
            let edit = if round == 0 { "none" } else { editor.edit() };
            project.write("k.cu", editor.text());
            let ran = project.run(&["realize", "--json"]);
            if ran.code == Some(0) || round == 0 {
                break (edit, ran.ok());
            }
            let clean = project.clone_files().run(&["realize", "-j1"]);
            assert_eq!(clean.code, ran.code, "{path}, seed {seed}, edit {round}: {edit}\n{}", ran.stderr);
            editor.lines = before;
        };
        if round > 0 {
            let clean = project.clone_files();
            assert_eq!(
                ran.sorted_messages(),
                clean.realize_whole(&[]).sorted_messages(),
                "{path}, seed {seed}, edit {round}: {edit}"
            );
            assert_eq!(project.result(), clean.result(), "{path}, seed {seed}, edit {round}: {edit}");
            skipped[0] += usize::from(ran.ran("cicc") == 0);
            skipped[1] += usize::from(kind != "ptx" && ran.ran("ptxas") == 0);
            skipped[2] += usize::from(kind == "object" && ran.ran("host") == 0);
        }
    }
    println!("{path} {more}, seed {seed}: {skipped:?} of {edits}");
    skipped
}

/// Keeps the kernels and the launchers of `q4_0` alone.
fn lighten(source: &str) -> String {
    let mut is_dropped = false;
    let keep = |line: &&str| {
        let is_instance = line.starts_with("MMVQ_PLAIN_BATCH_SET(") || line.starts_with("MMVQ_LAUNCHER_PLAIN(");
        is_dropped = is_instance && !line.contains("(q4_0,") || is_dropped && line.starts_with(' ');
        !is_dropped
    };
    source.lines().filter(keep).collect::<Vec<_>>().join("\n")
}

#[test]
fn random_edits_give_what_a_clean_build_gives() {
    let (seeds, edits): (u8, _) = if is_long() { (20, 25) } else { (2, 8) };
    let run = |seed| edit_at_random(seed, SOURCES[usize::from(seed) % SOURCES.len()], edits);
    let counts: Vec<[usize; 3]> = std::thread::scope(|scope| {
        let halves = [0..seeds / 2, seeds / 2..seeds].map(|half| scope.spawn(move || Vec::from_iter(half.map(run))));
        halves.into_iter().flat_map(|half| half.join().unwrap()).collect()
    });
    let (all, skipped) =
        (counts.len() * edits, [0, 1, 2].map(|at| counts.iter().map(|count| count[at]).sum::<usize>()));
    println!("of {all} edits, these ran no whole cicc, no whole ptxas and no host compile: {skipped:?}");
    assert!(skipped.iter().all(|count| *count > 0) && skipped[2] < all, "{skipped:?}");
}
