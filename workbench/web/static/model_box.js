// Gradio's dropdown has no submit event. It takes the typed text just after the key goes down, hence the delay.
document.addEventListener('keydown', (event) => {
  const line = event.target.closest?.('.wb-model-box')?.closest('.wb-model-line');
  if (line && event.key === 'Enter' && !event.isComposing) {
    setTimeout(() => line.querySelector('button.primary').click());
  }
}, true);
