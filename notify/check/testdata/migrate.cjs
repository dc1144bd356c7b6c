// Runs Drizzle's or Prisma's own migrator: node migrate.cjs TOOL FOLDER URL.
// It is CommonJS so that NODE_PATH can say where the packages are.
const fs = require("node:fs");
const path = require("node:path");
const { pathToFileURL } = require("node:url");

const [tool, folder, url] = process.argv.slice(2);

async function drizzle(name) {
  const db = require(`${name}/node-postgres`).drizzle(url);
  await require(`${name}/node-postgres/migrator`).migrate(db, { migrationsFolder: folder });
}

// The Prisma CLI downloads its native engine from Prisma's own host. This is the
// WebAssembly build, which is on npm.
async function prisma() {
  const bindings = require.resolve("@prisma/schema-engine-wasm/schema_engine_bg");
  const engine = await import(pathToFileURL(bindings));
  const { instance } = await WebAssembly.instantiate(fs.readFileSync(bindings.replace(/js$/, "wasm")), {
    "./schema_engine_bg.js": engine,
  });
  engine.__wbg_set_wasm(instance.exports);
  instance.exports.__wbindgen_start();

  const { PrismaPg } = require("@prisma/adapter-pg");
  const { bindMigrationAwareSqlAdapterFactory } = require("@prisma/driver-adapter-utils");
  const adapter = bindMigrationAwareSqlAdapterFactory(new PrismaPg({ connectionString: url }));
  const migrator = await engine.SchemaEngine.new({}, () => {}, adapter);
  const read = (...names) => fs.readFileSync(path.join(folder, ...names), "utf8");
  await migrator.applyMigrations({
    filters: { externalTables: [], externalEnums: [] },
    migrationsList: {
      baseDir: folder,
      shadowDbInitScript: "",
      lockfile: { path: "migration_lock.toml", content: read("migration_lock.toml") },
      migrationDirectories: fs
        .readdirSync(folder, { withFileTypes: true })
        .filter((entry) => entry.isDirectory())
        .map(({ name }) => ({
          path: name,
          migrationFile: { path: "migration.sql", content: { tag: "ok", value: read(name, "migration.sql") } },
        })),
    },
  });
}

(tool === "prisma" ? prisma() : drizzle(tool)).then(
  () => process.exit(0),
  (error) => {
    console.error(error);
    process.exit(1);
  },
);
