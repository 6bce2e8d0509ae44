import { FileUp } from "lucide-react";
import { useState } from "react";
import { createStore, readDraft, useStore } from "../../../api";
import { Muted } from "../../../ui";
import { LoadFrame } from "../LoadFrame";
import { Adjust, DRAFT, type Draft } from "./Adjust";
import { ChooseFiles, DropArea } from "./DropArea";
import css from "./file.module.css";
import { Loaded, type LoadedProps } from "./Loaded";
import { t } from "./messages";
import { identify } from "./preview";

/** They stay chosen during a look at another page. A browser forgets them on a reload. */
const chosen = createStore<File[]>([]);

export function FilePage() {
  const files = useStore(chosen);
  const [loaded, setLoaded] = useState<LoadedProps | null>(null);
  const choose = (files: File[]) => {
    setLoaded(null);
    chosen.set(files);
  };
  const unfinished = readDraft<Draft>(DRAFT)?.names;
  return (
    <LoadFrame>
      {files.length > 0 ? (
        <DropArea onFiles={choose}>
          <Adjust
            key={identify(files)}
            files={files}
            onFiles={choose}
            onLoaded={(loaded) => {
              chosen.set([]);
              setLoaded(loaded);
            }}
          />
        </DropArea>
      ) : (
        <>
          {loaded && <Loaded {...loaded} />}
          <DropArea className={css.zone} onFiles={choose}>
            <span className={css.symbol}>
              <FileUp size={22} />
            </span>
            <h2>{loaded ? t.dropAnother : t.drop}</h2>
            <p>{t.formats}</p>
            <ChooseFiles variant={loaded ? "secondary" : "primary"} onFiles={choose}>
              {t.choose}
            </ChooseFiles>
            <Muted small>{unfinished ? t.unfinished(unfinished) : t.nothingYet}</Muted>
          </DropArea>
        </>
      )}
    </LoadFrame>
  );
}
