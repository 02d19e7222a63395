//! The barrier in shared memory that counts arrivals and bytes.

pub struct Mbarrier {
    state: u64,
}

/// Arrivals and bytes are each counted in 20 bits.
const COUNT_LIMIT: u32 = 1 << 20;

impl Mbarrier {
    pub fn init(&mut self, arrivals: u32) {
        self.require_own();
        assert!(
            arrivals - 1 < COUNT_LIMIT - 1,
            "an mbarrier counts from 1 to 2^20 - 1 arrivals"
        );
        ptx_asm!(
            "mbarrier.init.shared::cta.b64 [{}], {};",
            "fence.mbarrier_init.release.cluster;",
            in(shared) self,
            in(reg) arrivals,
            requires(sm_90, ptx = 8.0),
        );
    }

    pub fn arrive(&self) {
        if is_remote(self) {
            return ptx_asm!(
                "mbarrier.arrive.release.cluster.shared::cluster.b64 _, [{}];",
                in(reg) address(self),
                requires(sm_90, ptx = 8.0),
            );
        }
        ptx_asm!(
            "mbarrier.arrive.shared::cta.b64 _, [{}];",
            in(shared) self,
            requires(sm_90, ptx = 8.0),
        );
    }

    pub fn arrive_at(&self, rank: u32) {
        ptx_asm!(
            "mbarrier.arrive.shared::cluster.b64 _, [{}];",
            in(reg) address(cluster_shared(self, rank)),
            requires(sm_90, ptx = 8.0),
        );
    }

    pub fn arrive_expect(&self, bytes: u32) {
        self.require_own();
        assert!(
            bytes < COUNT_LIMIT,
            "an mbarrier counts fewer than 2^20 bytes"
        );
        ptx_asm!(
            "mbarrier.arrive.expect_tx.shared::cta.b64 _, [{}], {};",
            in(shared) self,
            in(reg) bytes,
            requires(sm_90, ptx = 8.0),
        );
    }

    pub fn arrive_after_cp_async(&self) {
        self.require_own();
        ptx_asm!(
            "cp.async.mbarrier.arrive.noinc.shared::cta.b64 [{}];",
            in(shared) self,
            requires(sm_90),
        );
    }

    pub fn is_complete(&self, phase: u32) -> bool {
        self.require_own();
        let is_complete: bool;
        ptx_asm!(
            "mbarrier.test_wait.parity.shared::cta.b64 {}, [{}], {};",
            out(reg) is_complete,
            in(shared) self,
            in(reg) phase % 2,
            requires(sm_90),
        );
        is_complete
    }

    /// The loop is inside one instruction, so that the compiler's passes see straight code.
    pub fn wait(&self, phase: u32) {
        self.require_own();
        let is_complete: bool;
        ptx_asm!(
            "mbarrier.try_wait.parity.shared::cta.b64 {}, [{}], {};",
            out(reg) is_complete,
            in(shared) self,
            in(reg) phase % 2,
            options(until_true),
            requires(sm_90),
        );
    }

    pub fn wait_cluster(&self, phase: u32) {
        self.require_own();
        let is_complete: bool;
        ptx_asm!(
            "mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 {}, [{}], {};",
            out(reg) is_complete,
            in(shared) self,
            in(reg) phase % 2,
            options(until_true),
            requires(sm_90, ptx = 8.0),
        );
    }

    fn require_own(&self) {
        if !is_shared(self) {
            compile_error!("another block's barrier can only be arrived at; use this block's own");
        }
    }
}
