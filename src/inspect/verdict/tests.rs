use super::super::parse::Unit;
use super::*;

/// `code` lists fatbins with `;` between them, as in `sm_80 compute_80; sm_90a`. PTX has the ISA `isa`.
fn scan(name: &str, code: &str, cuda: &str, isa: (u32, u32)) -> Scan {
    let image = |word: &str| {
        let (kind, name) = word.split_once('_').unwrap();
        let form = [("sm", Form::Cubin), ("compute", Form::Ptx), ("lto", Form::Lto)].iter().find(|one| one.0 == kind);
        Image {
            form: form.map_or(Form::Unknown(7), |one| one.1),
            number: name.parse::<Capability>().unwrap().number,
            suffix: name.chars().last().filter(char::is_ascii_alphabetic),
            version: isa,
            ..Image::default()
        }
    };
    let module = |words: &str| Module { images: words.split_whitespace().map(image).collect(), ..Module::default() };
    let modules = code.split(';').map(module).collect();
    Scan { name: name.into(), units: vec![Unit::default()], modules, cuda: cuda.parse().ok(), ..Scan::default() }
}

fn judge(scan: &Scan, gpu: &str, driver: &str) -> Judgement {
    let (tables, driver) = (Tables::load(None).unwrap(), driver.parse().ok());
    let judge = Judge { tables: &tables, driver: driver.as_ref(), platform: None, may_lack: &[] };
    judge.judge(scan, gpu.parse().unwrap()).unwrap()
}

#[test]
fn follows_nvidias_rules() {
    for (code, cuda, gpu, driver, expected) in [
        ("sm_80", "12.9", "8.9", "", "native"),
        ("sm_86", "12.9", "8.0", "", "no"),
        ("sm_80", "12.9", "9.0", "", "no"),
        ("sm_80", "12.9", "8.7", "", "no"),
        ("sm_80", "13.0", "8.7", "", "not-guaranteed"),
        ("sm_87", "13.0", "8.9", "", "no"),
        ("sm_80", "13.0", "8.0", "550", "no"),
        ("sm_80", "11.8", "8.0", "470", "native"),
        ("sm_80", "", "8.0", "580", "unknown"),
        ("sm_80", "99.0", "8.0", "900", "unknown"),
        ("sm_87", "12.6", "8.7", "540.4.0", "native"),
        ("sm_87", "11.4", "8.7", "35.4.1", "native"),
        ("sm_87", "12.2", "8.7", "35.4.1", "no"),
        ("compute_80", "", "8.7", "", "jit"),
        ("compute_80", "", "9.0", "570", "no"),
        ("compute_35", "", "3.5", "", "no"),
        ("compute_90a", "", "10.0", "", "no"),
        ("sm_100f", "12.9", "10.7", "", "native"),
        ("sm_100f", "12.9", "10.7", "580", "no"),
        ("sm_100a", "12.9", "10.7", "", "no"),
        ("sm_100f", "12.9", "10.1", "", "no"),
        ("sm_101f", "12.9", "11.0", "", "native"),
        ("compute_120f", "", "12.1", "", "jit"),
        ("sm_121f", "12.9", "12.0", "", "no"),
        ("lto_80", "", "8.0", "", "unknown"),
        ("lto_90", "", "8.0", "", "no"),
        ("tile_80", "", "8.0", "", "unknown"),
        ("tile_80 sm_80", "13.1", "8.0", "", "native"),
        ("sm_75 sm_80; sm_75", "12.9", "8.0", "", "no"),
        ("sm_80; sm_90", "12.9", "8.0", "", "unknown"),
        ("sm_80 sm_90; sm_90a", "12.9", "8.0", "", "unknown"),
        ("sm_80 sm_90; sm_90a; sm_90", "12.9", "8.0", "", "no"),
        ("sm_80; sm_90", "12.9", "8.0", "470", "no"),
    ] {
        let judged = judge(&scan("k", code, cuda, (8, 8)), gpu, driver);
        assert_eq!(judged.verdict.word(), expected, "{code} from {cuda} on {gpu} with {driver}: {judged}");
    }
}

#[test]
fn ptx_needs_the_driver_that_knows_its_isa() {
    let ptx = |isa| scan("k", "compute_80", "", isa);
    assert_eq!(judge(&ptx((8, 8)), "9.0", "").driver.unwrap().to_string(), "575.51.03");
    assert_eq!(judge(&ptx((8, 5)), "8.7", "540.4.0").verdict, Verdict::Jit);
    assert_eq!(judge(&ptx((8, 5)), "8.7", "540.3.0").to_string(), "does not run: its PTX 8.5 needs JetPack 6.1");
    assert_eq!(judge(&ptx((99, 0)), "9.0", "900").verdict, Verdict::Unknown);
}

#[test]
fn a_library_that_is_known_to_pick_needs_its_general_code() {
    let verdict = |name: &str, gpu: &str| {
        judge(&scan(name, "sm_80 sm_86 sm_90 compute_90; sm_52; sm_90a; sm_100 sm_103", "12.9", (8, 8)), gpu, "")
            .verdict
            .word()
    };
    for name in
        ["libcublasLt.so.12", "libcublas_static.a", "libnccl-0123abcd.so.2", "libcudnn_ops.so.9", "cublasLt64_13.dll"]
    {
        assert_eq!(
            ["8.0", "10.0", "5.2", "12.0"].map(|gpu| verdict(name, gpu)),
            ["native", "native", "unknown", "unknown"]
        );
    }
    for name in ["libcublas_wrapper.so", "libnccl-net.so", "cublas", "cublas_wrapper.dll"] {
        assert_eq!(verdict(name, "8.0"), "unknown", "{name}");
    }
}

#[test]
fn the_fatbins_that_a_driver_is_too_old_for_are_named_and_may_be_allowed() {
    let mut scan = scan("k", "sm_90; sm_80 compute_80", "12.9", (8, 8));
    scan.modules[1].kernels = strings!["marlin"];
    let judged = judge(&scan, "9.0", "550");
    assert_eq!(judged.to_string(), "does not run: its PTX 8.8 needs driver 575.51.03, in 1 of 2 fatbins");
    assert_eq!(judged.lacking, [1]);
    let (tables, driver) = (Tables::load(None).unwrap(), Version::leading("550"));
    let allowing = Judge { tables: &tables, driver: Some(&driver), platform: None, may_lack: &["marlin".to_owned()] };
    assert_eq!(allowing.judge(&scan, "9.0".parse().unwrap()).unwrap().verdict, Verdict::Native);
}

#[test]
fn a_part_that_a_device_link_left_out_counts() {
    let mut scan = scan("k", "sm_75 sm_80; sm_75 sm_80; sm_80", "12.9", (8, 8));
    for (module, role) in scan.modules.iter_mut().zip([Role::Link, Role::Linked, Role::Linked]) {
        (module.role, module.kernels) = (role, strings!["k"]);
    }
    assert_eq!(["7.5", "8.0"].map(|gpu| judge(&scan, gpu, "").verdict), [Verdict::No, Verdict::Native]);
}

proptest::proptest! {
    #![proptest_config(crate::base::seeded())]

    #[test]
    fn what_runs_names_a_driver_that_it_runs_on_and_no_older_one_does(
        code in "((sm|compute|lto)_(52|70|80|86|90|90a|100f|120) ){1,3}(; (sm|compute)_(70|80|120))?",
        cuda in "11\\.8|12\\.9|13\\.0",
        gpu in "5\\.2|7\\.0|8\\.6|9\\.0|10\\.3|12\\.0",
    ) {
        let scan = scan("k", &code, &cuda, (8, 8));
        let judged = judge(&scan, &gpu, "");
        assert_eq!(judged.verdict.runs(), judged.driver.is_some());
        let oldest = judged.driver.map_or(580, |driver| driver.major());
        assert_eq!(judge(&scan, &gpu, &oldest.to_string()).verdict.runs(), judged.verdict.runs());
        assert!(!judge(&scan, &gpu, &(oldest - 1).to_string()).verdict.runs());
    }
}
