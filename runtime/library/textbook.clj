;; The marginals and textbook steps that compiled programs call by name. docs/compiled.md describes them.

;; Marginals

(defn log-density [dist value]
  (when (nil? value) (ppc/fail ppc/observed-nil))
  (observe* dist value))

(defn log-marginal [prior posterior log-likelihood]
  (let [x (ppc/typical posterior)]
    (+ (log-likelihood x) (- (observe* prior x) (observe* posterior x)))))

(defn dirichlet-multinomial [n alphas]
  (let [prior (dirichlet alphas)]
    (binomial n 0.5)
    {:method/sample* (fn [_] (sample (multinomial n (sample prior))))
     :method/observe* (fn [_ counts]
                        (log-marginal prior
                                      (dirichlet (add alphas (mapv abs counts)))
                                      (fn [p] (observe* (multinomial n p) counts))))}))

;; Weights in logs

(defn softmax [logs]
  (let [top (reduce max logs)
        weights (mapv (fn [x] (exp (- x top))) logs)
        total (reduce + weights)]
    (mapv (fn [weight] (/ weight total)) weights)))

(defn discrete-logit [logs]
  (let [logs (mapv double logs)
        top (reduce max logs)
        total (log (reduce + (map (fn [x] (exp (- x top))) logs)))
        indices (uniform-discrete 0 (count logs))]
    {:ppc/like [indices]
     :method/sample* (fn [_] (sample (discrete (softmax logs))))
     :method/observe* (fn [_ k] (if (> (observe* indices k) ##-Inf) (- (nth logs (long k)) top total) ##-Inf))}))

(defn normal-log-odds [mean sd]
  (normal mean sd)
  (ppc/normal-log-odds (/ mean sd)))

;; Finite variables

;; An outcome that is impossible meets no errors.
(defn ppc/and-then [log-weight more] (if (> log-weight ##-Inf) (+ log-weight (more)) log-weight))

(defn enumeration [prior log-likelihood]
  (let [values (ppc/outcomes [prior])
        logs (mapv (fn [x] (ppc/and-then (observe* prior x) #(log-likelihood x))) values)]
    {:log-evidence (ppc/log-total logs) :posterior (categorical (mapv vector values (ppc/relative logs)))}))

;; The forward pass of Rabiner (1989), in logs. A row of `paths` has the ways into one state, from each earlier one.
(defn ppc/forward [transition log-likelihood {:keys [states logs]} item]
  (let [dists (mapv (fn [previous] (transition previous item)) states)
        following (ppc/outcomes dists)
        paths (mapv (fn [state] (mapv (fn [dist so-far] (+ so-far (observe* dist state))) dists logs)) following)]
    {:states following
     :logs (mapv (fn [state ways] (+ (ppc/log-total ways) (log-likelihood state item))) following paths)
     :paths paths}))

(defn sample-hidden-markov [start transition log-likelihood items]
  (let [messages (rest (reductions (partial ppc/forward transition log-likelihood) {:states [start] :logs [0.0]} items))
        logs (if (empty? messages) [0.0] (:logs (last messages)))]
    (factor (ppc/log-total logs))
    (reverse (second (reduce (fn [[logs drawn] {:keys [states paths]}]
                               (let [at (sample (discrete (ppc/relative logs)))]
                                 [(nth paths at) (conj drawn (nth states at))]))
                             [logs []]
                             (reverse messages))))))

(defn ppc/naive-sample-hidden-markov [start transition log-likelihood items]
  (rest (reductions (fn [previous item]
                      (let [state (sample (transition previous item))]
                        (factor (log-likelihood state item))
                        state))
                    start
                    items)))

;; Linear regression

(defn ppc/draw-in-turn [earlier conditionals scale]
  (reduce (fn [drawn row] (conj drawn (sample (ppc/conditional drawn row scale)))) earlier conditionals))

(defn ppc/with-evidence [state priors evidence]
  (ppc/regression (reduce (fn [state [statistics sd]] (ppc/informed state priors statistics sd))
                          state
                          (partition 2 evidence))))

(defn ppc/drawn-by [draw] {:method/sample* (fn [_] (draw))})

(defn linear-regression [priors & evidence]
  (let [fit (ppc/with-evidence (ppc/prior-information priors) priors evidence)
        scaled (fn [scale] (ppc/drawn-by #(ppc/coefficients priors (ppc/draw-in-turn [] (:conditionals fit) scale))))]
    (assoc fit :posterior (scaled 1) :scaled-posterior scaled)))

(defn multilevel-regression [priors own-priors statistics sd & evidence]
  (let [groups (:groups statistics)
        state (reduce (fn [state rows] (ppc/group-eliminated state priors own-priors rows sd))
                      (ppc/prior-information priors)
                      groups)
        fit (ppc/with-evidence state priors (concat [statistics sd] evidence))
        own (fn [shared rows]
              (let [drawn (ppc/draw-in-turn shared (ppc/group-conditionals priors own-priors rows sd) 1)]
                (ppc/coefficients own-priors (drop (count shared) drawn))))]
    (assoc fit :posterior (ppc/drawn-by #(let [shared (ppc/draw-in-turn [] (:conditionals fit) 1)]
                                           [(ppc/coefficients priors shared) (mapv (partial own shared) groups)])))))

;; Linear state-space models

(defn ppc/standard-normals [size] (mapv (fn [_] (sample (normal 0 1))) (range size)))

(defn sample-kalman-smoother [priors step items]
  (let [filtered (reductions (fn [state item] (ppc/kalman-step state (step item))) (ppc/kalman-start priors) items)
        size (count (:mean (first filtered)))
        _ (factor (:log-evidence (last filtered)))
        standards (reductions (fn [later state] (ppc/kalman-back state later (ppc/standard-normals size)))
                              (ppc/standard-normals size)
                              (reverse (rest filtered)))]
    (map (fn [state standard] (ppc/kalman-state priors state standard)) filtered (reverse standards))))

(defn ppc/draw-each [parts]
  (cond (sequential? parts) (mapv ppc/draw-each parts), (number? parts) parts, :else (sample parts)))

(defn ppc/observe-readings [state readings]
  (doseq [reading readings]
    (when reading (observe (ppc/shifted (:noise reading) (:row reading) state) (:value reading)))))

(defn ppc/naive-sample-kalman-smoother [priors step items]
  (reductions (fn [state item]
                (let [{:keys [transition noise loading earlier-readings readings]} (step item)
                      _ (ppc/observe-readings state earlier-readings)
                      shocks (if loading (mmul loading (flatten (ppc/draw-each noise))) noise)
                      state (ppc/shaped-like priors (ppc/draw-each (ppc/shifted shocks transition state)))]
                  (ppc/observe-readings state readings)
                  state))
              (ppc/draw-each priors)
              items))

;; What the compiler writes for a stack that a loop pops

(defn ppc/from-bottom [stack] (if (vector? stack) stack (reverse stack)))

(defn ppc/popped [number stack] (reduce (fn [left _] (pop left)) stack (range number)))
