import type { Answer } from "../../../db/pipeline.ts";
import { prepared, type Statement, textOf } from "../../../db/prepared.ts";
import type { TextRow } from "../../../db/rows.ts";
import { CATALOG, CATALOG_VERSION, Catalog } from "./catalog.ts";
import { type Ask, type SettingValues, selectSettings, settingsIn } from "./local-settings.ts";

/** What a job's transaction found when it began. */
export interface Surroundings {
  /** None if it has just changed. */
  readonly catalog: Catalog | undefined;
  /** The values of the settings that the app's functions make, as far as these were known. */
  readonly settings: SettingValues;
  readCatalog(ask: Ask): Promise<Catalog>;
}

/** A job looks for a change of the catalog if the last look is this old. So on an idle worker each does. */
const CHECK_MS = 100;
/** On a busy one a single job looks sooner, or all would that begin while its answer is on the way. */
const EARLY_CHECK_MS = 75;
const CHECK = prepared(`select ${CATALOG_VERSION} as catalog_version`);
const READ = `select ${CATALOG_VERSION} as catalog_version, ${CATALOG} as catalog`;

/** Keeps a worker's `Catalog` up to date, by statements that travel with a job's BEGIN. */
export class CatalogWatch {
  #known: { readonly version: string; readonly catalog: Catalog; readonly select: string[] } | undefined;
  #checkedAt = 0;
  #askedAt = 0;

  openingStatements(): Statement[] {
    if (!this.#known) return [READ];
    const now = performance.now();
    const isDue = now - this.#checkedAt > CHECK_MS || now - this.#askedAt > EARLY_CHECK_MS;
    if (!isDue) return this.#known.select;
    this.#askedAt = now;
    return [CHECK, ...this.#known.select];
  }

  read(results: readonly Answer[]): Surroundings {
    const checked = results.find(({ rows }) => rows[0]?.catalog_version !== undefined)?.rows[0];
    if (checked) {
      this.#checkedAt = performance.now();
      if (checked.catalog !== undefined) this.#learn(checked);
      else if (checked.catalog_version !== this.#known?.version) this.#known = undefined;
    }
    return { catalog: this.#known?.catalog, settings: settingsIn(results), readCatalog: this.#readCatalog };
  }

  /** For a connection that begins no job, and so pays a round trip for each look. */
  async current(ask: Ask): Promise<Catalog> {
    if (this.#known && performance.now() - this.#checkedAt <= CHECK_MS) return this.#known.catalog;
    return this.read(await ask(...this.openingStatements().map(textOf))).catalog ?? this.#readCatalog(ask);
  }

  /** It may show the job's own uncommitted functions. If those are rolled back, the version tells. */
  readonly #readCatalog = async (ask: Ask): Promise<Catalog> => this.#learn((await ask(READ))[0]?.rows[0]);

  #learn(row: TextRow): Catalog {
    const version = String(row.catalog_version);
    if (version === this.#known?.version) return this.#known.catalog;
    const catalog = new Catalog(String(row.catalog));
    const names = catalog.watchedNames;
    this.#known = {
      version,
      catalog,
      select: names.length > 0 ? [selectSettings(names)] : [],
    };
    return catalog;
  }
}
