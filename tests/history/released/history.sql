BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0003');
CREATE TABLE batches (
	id VARCHAR(16) NOT NULL, 
	name TEXT NOT NULL, 
	next_request FLOAT NOT NULL, 
	started DATETIME NOT NULL, 
	CONSTRAINT pk_batches PRIMARY KEY (id)
);
CREATE TABLE bests (
	round VARCHAR(16) NOT NULL, 
	series VARCHAR(16) NOT NULL, 
	CONSTRAINT pk_bests PRIMARY KEY (round), 
	CONSTRAINT fk_bests_round FOREIGN KEY(round) REFERENCES rounds (id)
);
INSERT INTO "bests" VALUES('63b78379ec55c907','6bc98b9aa94e4c20');
CREATE TABLE charges (
	id VARCHAR(16) NOT NULL, 
	job VARCHAR(16) NOT NULL, 
	owner VARCHAR(16) NOT NULL, 
	cost_usd FLOAT, 
	answered BOOLEAN NOT NULL, 
	CONSTRAINT pk_charges PRIMARY KEY (id), 
	CONSTRAINT fk_charges_job FOREIGN KEY(job) REFERENCES jobs (id)
);
CREATE TABLE jobs (
	id VARCHAR(16) NOT NULL, 
	batch VARCHAR(16) NOT NULL, 
	path TEXT NOT NULL, 
	target VARCHAR(32) NOT NULL, 
	fingerprint VARCHAR(16) NOT NULL, 
	run VARCHAR(16) NOT NULL, 
	state VARCHAR(16) NOT NULL, 
	message TEXT NOT NULL, 
	recheck BOOLEAN NOT NULL, 
	headroom_us FLOAT, 
	owner VARCHAR(16), 
	process TEXT, 
	beats INTEGER NOT NULL, 
	ended DATETIME, 
	CONSTRAINT pk_jobs PRIMARY KEY (id), 
	CONSTRAINT fk_jobs_batch FOREIGN KEY(batch) REFERENCES batches (id)
);
CREATE TABLE lessons (
	id VARCHAR(16) NOT NULL, 
	run VARCHAR(16) NOT NULL, 
	text TEXT NOT NULL, 
	CONSTRAINT pk_lessons PRIMARY KEY (id), 
	CONSTRAINT fk_lessons_run FOREIGN KEY(run) REFERENCES runs (id)
);
CREATE TABLE requests (
	id VARCHAR(16) NOT NULL, 
	run VARCHAR(16) NOT NULL, 
	number INTEGER NOT NULL, 
	searches INTEGER NOT NULL, 
	task VARCHAR(16) NOT NULL, 
	parent VARCHAR(16), 
	model TEXT NOT NULL, 
	system TEXT NOT NULL, 
	prompt TEXT NOT NULL, 
	shown JSON NOT NULL, 
	cards JSON NOT NULL, 
	reply TEXT, 
	cut_off BOOLEAN, 
	prompt_tokens INTEGER, 
	reply_tokens INTEGER, 
	cost_usd FLOAT, 
	CONSTRAINT pk_requests PRIMARY KEY (id), 
	CONSTRAINT fk_requests_run FOREIGN KEY(run) REFERENCES runs (id), 
	CONSTRAINT fk_requests_parent FOREIGN KEY(parent) REFERENCES rounds (id)
);
CREATE TABLE rounds (
	id VARCHAR(16) NOT NULL, 
	run VARCHAR(16) NOT NULL, 
	number INTEGER NOT NULL, 
	parent VARCHAR(16), 
	kind VARCHAR(16) NOT NULL, 
	summary TEXT NOT NULL, 
	source TEXT NOT NULL, 
	source_hash VARCHAR(16) NOT NULL, 
	status VARCHAR(16) NOT NULL, 
	stage VARCHAR(16), 
	message TEXT NOT NULL, 
	error_signature VARCHAR(16), 
	verdict JSON NOT NULL, 
	time_us FLOAT, 
	speedup FLOAT, 
	time_model INTEGER, 
	model TEXT, 
	prompt TEXT, 
	reply TEXT, 
	shown JSON NOT NULL, 
	prompt_tokens INTEGER, 
	reply_tokens INTEGER, 
	cost_usd FLOAT, 
	versions JSON NOT NULL, 
	seconds FLOAT NOT NULL, 
	ended DATETIME NOT NULL, task VARCHAR(16), cards JSON, reflection JSON, 
	CONSTRAINT pk_rounds PRIMARY KEY (id), 
	CONSTRAINT fk_rounds_run FOREIGN KEY(run) REFERENCES runs (id), 
	CONSTRAINT fk_rounds_parent FOREIGN KEY(parent) REFERENCES rounds (id)
);
INSERT INTO "rounds" VALUES('63b78379ec55c907','8dbdb980d9279aae',1,NULL,'draft','pow, mean, add, rsqrt, mul in one kernel','import torch
import triton
import triton.language as tl
from torch import nn

BLOCK_ROWS = 1
NUM_WARPS = 2
SEARCH_SPACE = {"NUM_WARPS": [1, 2, 4]}


@triton.jit
def rms_norm_kernel(
    x_ptr, weight_ptr, out_ptr, n_rows, n_cols, BLOCK_ROWS: tl.constexpr, BLOCK_COLS: tl.constexpr,
):
    """Fuses pow, mean, add, rsqrt, mul."""
    cols = tl.arange(0, BLOCK_COLS)
    tile = tl.program_id(0)
    rows = tile * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)
    offsets = rows[:, None].to(tl.int64) * n_cols + cols[None, :]
    row_mask = rows < n_rows
    col_mask = cols < n_cols
    mask = row_mask[:, None] & col_mask[None, :]
    x = tl.load(x_ptr + offsets, mask=mask, other=0.0).to(tl.float32)
    total = tl.sum(x * x, axis=1, keep_dims=True)
    mean = total / n_cols
    weight = tl.load(weight_ptr + cols[None, :], mask=col_mask[None, :], other=0.0).to(tl.float32)
    tl.store(out_ptr + offsets, x * tl.rsqrt(mean + 1e-06) * weight, mask=mask)


def expect(what, actual, wanted):
    """The kernels trust these, so a call that breaks one must not reach them."""
    if actual != wanted:
        raise ValueError(f"this kernel needs {what} to be {wanted}, not {actual}")


class ModelNew(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x):
        x_size0, x_size1 = x.shape
        expect("self.weight.shape", self.weight.shape, (x_size1,))
        x = x.contiguous()
        weight = self.weight.contiguous()
        out = x.new_empty((x_size0, x_size1))
        grid = (triton.cdiv(x_size0, BLOCK_ROWS),)
        rms_norm_kernel[grid](
            x, weight, out, x_size0, x_size1, BLOCK_COLS=triton.next_power_of_2(x_size1),
            BLOCK_ROWS=BLOCK_ROWS, num_warps=NUM_WARPS,
        )
        return out
','f6b1c91d7a4cb2cb','passed',NULL,'',NULL,'{"evidence": "none", "stage": null, "message": "", "timing": null, "kernels": [{"name": "rms_norm_kernel", "grid": [24, 1, 1], "memory": {"shared": 8}, "resources": {"registers": 12, "scratch_bytes": 0, "waves_per_simd": 8}}], "compiled": ["float32[24, 256]"], "checked": ["ragged [27, 256], given values (interpreter)", "ragged [27, 256], signed values (interpreter)", "ragged [27, 256], large values (interpreter)", "ragged [27, 256], small values (interpreter)", "real [24, 256], given values (interpreter)", "tiny [2, 256], signed values (interpreter)", "real [24, 256], signed values (interpreter)", "ragged [27, 256], given values, not contiguous (interpreter)"], "unchecked": [], "choices": {}, "notes": [], "rules": "", "degenerate": false}',NULL,NULL,NULL,NULL,NULL,NULL,'[]',NULL,NULL,NULL,'{"kernelopt": "0.1.0", "python": "3.11.7", "torch": "2.13.0+cpu", "numpy": "2.4.6", "triton": "3.6.0"}',1.25971237800001745199e+00,'2026-12-30 07:47:17.294372',NULL,NULL,'{}');
CREATE TABLE runs (
	id VARCHAR(16) NOT NULL, 
	operator TEXT NOT NULL, 
	operator_path TEXT NOT NULL, 
	operator_source TEXT NOT NULL, 
	operator_hash VARCHAR(16) NOT NULL, 
	cases JSON NOT NULL, 
	signature VARCHAR(16) NOT NULL, 
	dtype VARCHAR(32) NOT NULL, 
	target VARCHAR(32) NOT NULL, 
	vendor VARCHAR(32) NOT NULL, 
	evidence VARCHAR(16) NOT NULL, 
	rules TEXT NOT NULL, 
	settings JSON NOT NULL, 
	status VARCHAR(16) NOT NULL, 
	message TEXT NOT NULL, 
	kernel TEXT, 
	started DATETIME NOT NULL, 
	ended DATETIME, operations TEXT, stopped_by VARCHAR(16), layouts JSON, 
	CONSTRAINT pk_runs PRIMARY KEY (id)
);
INSERT INTO "runs" VALUES('8dbdb980d9279aae','rms_norm','/srv/example/rms_norm.py','import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x):
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * self.weight


def get_inputs():
    return [torch.randn(24, 256)]


def get_init_inputs():
    return [256]
','3223303a4c13abf9','["ModelNew(256) on float32[24, 256]"]','61bcb467a8678f4d','float32','mi300x','amd','none','','{"target": "mi300x", "model": null, "api_base": null, "rounds": 6, "trials": 0, "run_minutes": null, "run_dollars": null, "run_tokens": null, "stop_speedup": null, "stop_floor": 1.1, "parallel": 1, "prompt_tokens": 16000, "reply_tokens": null, "knowledge": true, "recall": true, "draft": true, "strict": false, "precision": "default", "eval": false, "fixed_shapes": false, "atol": null, "rtol": null, "input": [], "tensors": [], "baseline": [], "start_from": null, "language": "triton", "pypto_python": null, "device": null, "host": null, "host_python": "python3", "ssh": "ssh", "time_model": {}, "out": "/srv/example/kernelopt-out", "prompts": null, "timeout": 300.0, "memory_gib": 8.0, "sandbox": true}','passed','','/srv/example/kernelopt-out/rms_norm-mi300x-8dbdb980/kernel.py','2026-12-30 07:47:16.030887','2026-12-30 07:47:17.328400','add mean mul pow rsqrt',NULL,'[{"arguments": "[{\"dtype\": \"float32\", \"shape\": [24, 256]}]", "weights": ["float32[256]"], "tf32": false, "small_shapes": [[24, 256]], "small_sizes": [[256, 256]]}]');
CREATE TABLE texts (
	id INTEGER NOT NULL, 
	run VARCHAR(16) NOT NULL, 
	round VARCHAR(16), 
	text TEXT NOT NULL, 
	words TEXT, 
	CONSTRAINT pk_texts PRIMARY KEY (id), 
	CONSTRAINT fk_texts_run FOREIGN KEY(run) REFERENCES runs (id), 
	CONSTRAINT fk_texts_round FOREIGN KEY(round) REFERENCES rounds (id)
);
INSERT INTO "texts" VALUES(1798616837294372,'8dbdb980d9279aae','63b78379ec55c907','rms_norm
pow, mean, add, rsqrt, mul in one kernel
',NULL);
PRAGMA writable_schema=ON;
INSERT INTO sqlite_master(type,name,tbl_name,rootpage,sql)VALUES('table','texts_index','texts_index',0,'CREATE VIRTUAL TABLE texts_index USING fts5(words, tokenize = ''ascii'', detail = column)');
CREATE TABLE 'texts_index_config'(k PRIMARY KEY, v) WITHOUT ROWID;
INSERT INTO "texts_index_config" VALUES('version',4);
CREATE TABLE 'texts_index_content'(id INTEGER PRIMARY KEY, c0);
INSERT INTO "texts_index_content" VALUES(1798616837294372,'rms norm pow mean add rsqrt mul in one kernel');
CREATE TABLE 'texts_index_data'(id INTEGER PRIMARY KEY, block BLOB);
INSERT INTO "texts_index_data" VALUES(1,X'010A');
INSERT INTO "texts_index_data" VALUES(10,X'000000000101010001010101');
INSERT INTO "texts_index_data" VALUES(137438953473,X'0000009E04306164648398FAD1EDB2922402020102696E8398FAD1EDB29224020201066B65726E656C8398FAD1EDB29224020201046D65616E8398FAD1EDB2922402020202756C8398FAD1EDB29224020201046E6F726D8398FAD1EDB29224020201036F6E658398FAD1EDB2922402020103706F778398FAD1EDB2922402020103726D738398FAD1EDB2922402020204737172748398FAD1EDB292240202040F0E12100E100F0F0F');
CREATE TABLE 'texts_index_docsize'(id INTEGER PRIMARY KEY, sz BLOB);
INSERT INTO "texts_index_docsize" VALUES(1798616837294372,X'0A');
CREATE TABLE 'texts_index_idx'(segid, term, pgno, PRIMARY KEY(segid, term)) WITHOUT ROWID;
INSERT INTO "texts_index_idx" VALUES(1,X'',2);
CREATE TABLE trials (
	id VARCHAR(16) NOT NULL, 
	round VARCHAR(16) NOT NULL, 
	config JSON NOT NULL, 
	time_us FLOAT, 
	message TEXT NOT NULL, 
	ended DATETIME NOT NULL, 
	CONSTRAINT pk_trials PRIMARY KEY (id), 
	CONSTRAINT fk_trials_round FOREIGN KEY(round) REFERENCES rounds (id)
);
CREATE INDEX ix_runs_started ON runs (started);
CREATE INDEX ix_rounds_parent ON rounds (parent);
CREATE UNIQUE INDEX ix_rounds_run_number ON rounds (run, number);
CREATE INDEX ix_trials_round ON trials (round);
CREATE UNIQUE INDEX ix_batches_name ON batches (name);
CREATE INDEX ix_jobs_batch ON jobs (batch);
CREATE INDEX ix_jobs_fingerprint ON jobs (fingerprint);
CREATE INDEX ix_jobs_run ON jobs (run);
CREATE INDEX ix_charges_job ON charges (job);
CREATE INDEX ix_requests_run ON requests (run);
CREATE INDEX ix_lessons_run ON lessons (run);
CREATE INDEX ix_runs_signature_vendor_started ON runs (signature, vendor, started);
CREATE INDEX ix_runs_operator_hash_target_started ON runs (operator_hash, target, started);
CREATE INDEX ix_rounds_error_signature_ended ON rounds (error_signature, ended);
CREATE INDEX ix_bests_series ON bests (series);
CREATE INDEX ix_texts_run ON texts (run);
PRAGMA writable_schema=OFF;
COMMIT;
